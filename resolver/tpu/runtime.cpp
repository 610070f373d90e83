// A TPU Node runs its own copy of the framework, which must be the version that the job has installed.
// Each of its hosts has a switcher on port 8475.
#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "base/interruption.h"
#include "base/network.h"
#include "resolver/tpu/api.h"
#include "resolver/tpu/cloud.h"
#include "resolver/tpu/http.h"
#include "resolver/tpu/json.h"
#include "resolver/tpu/node.h"

namespace tpurun {
namespace {

using namespace google;

constexpr Duration kGlancePatience = 2s, kSwitchPatience = 30s, kRestartPatience = 20min;

/// The runtime that goes with the installed framework; empty if there is none that has one.
std::string runtime_for(const Plan& plan, const std::vector<Package>& installed) {
  const auto version_of = [&](const char* name) {
    const auto found = std::ranges::find(installed, name, &Package::name);
    return found == installed.end() ? "" : found->version;
  };
  const std::string xla = version_of("torch_xla");
  const std::string tensorflow = version_of("tensorflow");
  const Frameworks& chosen = plan.frameworks;
  const bool runs_pytorch = plan.tpu.slices[0].runtime_version.starts_with("pytorch");
  const bool wants_xla = chosen.xla || chosen.torch ||
                         (!chosen.tensorflow && !xla.empty() && (tensorflow.empty() || runs_pytorch));
  if (!wants_xla) return contains(tensorflow, "dev") ? "nightly" : tensorflow.substr(0, tensorflow.find('+'));
  const auto parts = split(std::string_view(xla).substr(0, xla.find('+')), '.');
  if (parts.size() < 2) return {};
  return contains(xla, "git") || contains(xla, "dev") ? "pytorch-nightly"
                                                      : fmt::format("pytorch-{}.{}", parts[0], parts[1]);
}

/// "2.4" and "2.4.0" are one release.
bool is_same_runtime(const std::string& a, const std::string& b) {
  return a == b || a + ".0" == b || a == b + ".0";
}

/// To all hosts at once.
std::vector<HttpReply> ask_switchers(const std::vector<TpuWorker>& workers, const std::string& switch_to,
                                     Duration patience) {
  std::vector<std::future<HttpReply>> pending;
  for (const TpuWorker& worker : workers) {
    HttpRequest request{.url = "http://" + with_port(worker.internal_address, "8475") + "/requestversion",
                        .patience = patience,
                        .direct = true};
    if (!switch_to.empty()) {
      request.url += "/" + url_encode(switch_to) + "?restartType=ifNeeded";
      request.body = "";
    }
    pending.push_back(std::async(std::launch::async, fetch, request));
  }
  std::vector<HttpReply> replies;
  replies.reserve(pending.size());
  for (auto& reply : pending) replies.push_back(reply.get());
  return replies;
}

/// Empty for a host that does not say.
Strings running_versions(const std::vector<TpuWorker>& workers) {
  Strings versions;
  for (const HttpReply& reply : ask_switchers(workers, "", kGlancePatience))
    versions.push_back(text_at(parse_object(reply.body), "/currentVersion"));
  return versions;
}

void request_switch(const Slice& slice, const std::string& wanted) {
  const std::vector<HttpReply> replies = ask_switchers(slice.workers, wanted, kSwitchPatience);
  for (size_t i = 0; i < replies.size(); ++i) {
    const HttpReply& reply = replies[i];
    if (reply.status / 100 == 2) continue;
    if (reply.status == 404)
      throw TpuError(Problem::tpu_runtime, fmt::format("the TPU {} has no runtime {}", slice.name, wanted),
                     "install a version of the framework that it has");
    throw TpuError(Problem::tpu_runtime,
                   fmt::format("worker {} of {} would not switch to the runtime {}: {}", i, slice.name,
                               wanted, first_of({reply.error, fmt::format("status {}", reply.status)})),
                   "this machine must reach port 8475 of the TPU's internal addresses");
  }
}

void await_restart(Api& api, const Slice& slice, const std::string& wanted, Duration patience) {
  const Time deadline = monotonic_now() + patience;
  for (Duration pause = 250ms;; pause = std::min<Duration>(pause * 2, 10s)) {
    pause_for(std::min(pause, deadline - monotonic_now()));
    const Strings versions = running_versions(slice.workers);
    // Asked second, since the health of before the restart proves nothing.
    const TpuNode node = read_node(api.call({.path = "v2/" + slice.path()}));
    if (node.is_preempted())
      throw TpuError(Problem::tpu_preempted, fmt::format("the TPU {} was preempted", slice.name),
                     "create it anew");
    if (node.health == "HEALTHY" &&
        std::ranges::all_of(versions, [&](auto& version) { return is_same_runtime(version, wanted); }))
      return;
    if (monotonic_now() >= deadline)
      throw TpuError(Problem::tpu_unhealthy,
                     fmt::format("the TPU {} is not healthy on the runtime {} after {}", slice.name, wanted,
                                 format_duration(patience)),
                     "raise `tpu.wait`");
  }
}

}  // namespace

void Cloud::match_runtime(const TpuWish& wish, const Plan& plan, const std::vector<Package>& installed,
                          const Remark& remark) const {
  if (plan.tpu.slices.empty()) return;
  const Slice& slice = plan.tpu.slices.at(0);
  const bool named = !wish.runtime_version.empty() && wish.runtime_version != "match";
  if (!plan.tpu.is_remote) {
    if (named && !slice.runtime_version.empty() && slice.runtime_version != wish.runtime_version) {
      throw TpuError(Problem::tpu_runtime,
                     fmt::format("the TPU VM {} has the image {}, not {}, and that cannot be switched",
                                 slice.name, slice.runtime_version, wish.runtime_version),
                     "create it anew, or leave `tpu.runtime_version` out");
    }
    return;
  }
  const std::string wanted = named ? wish.runtime_version : runtime_for(plan, installed);
  if (wish.runtime_version.empty() && (wanted.empty() || is_same_runtime(wanted, slice.runtime_version)))
    return;
  if (wanted.empty())
    throw TpuError(Problem::tpu_runtime,
                   "`runtime_version: match` finds neither tensorflow nor torch_xla installed",
                   "name their environment with `activate`, or give a version");

  // The API may still show the version that the TPU was created with.
  Strings versions =
      running_versions(wish.runtime_version.empty() ? std::vector{slice.workers[0]} : slice.workers);
  std::ranges::replace(versions, "", slice.runtime_version);
  const auto odd =
      std::ranges::find_if(versions, [&](auto& version) { return !is_same_runtime(version, wanted); });
  if (odd == versions.end()) return;
  if (wish.runtime_version.empty()) {
    return remark(
        {Problem::tpu_runtime,
         fmt::format("the TPU {} has the runtime {}, but the installed framework needs {}", slice.name, *odd,
                     wanted),
         "that ends in `failed to connect to all addresses`; `tpu.runtime_version: match` switches it"});
  }
  remark({.message = fmt::format("switching {} from the runtime {} to {}, and waiting until it is healthy",
                                 slice.name, *odd, wanted)});
  request_switch(slice, wanted);
  await_restart(*api_, slice, wanted, wish.wait > 0ms ? wish.wait : kRestartPatience);
}

}  // namespace tpurun
