// Whether Google has taken the TPU away from under a job.
#include <fmt/core.h>

#include <future>

#include "base/interruption.h"
#include "base/parallel.h"
#include "base/timestamp.h"
#include "resolver/tpu/api.h"
#include "resolver/tpu/cloud.h"
#include "resolver/tpu/http.h"
#include "resolver/tpu/json.h"
#include "resolver/tpu/node.h"

namespace tpurun {
namespace {

using namespace google;

constexpr Duration kCallPatience = 3s, kPause = 1s;

TpuFate preempted(const Slice& slice) {
  return {Problem::preempted, fmt::format("the TPU {} was preempted", slice.name),
          "create it anew, and resume from the last checkpoint"};
}

/// A queued resource deletes the TPUs that it loses, so only it can tell a preemption from a deletion.
TpuFate fate_of_deleted(Api& api, const Slice& slice) {
  const Json queued = slice.queued_resource.empty()
                          ? Json()
                          : api.call({.path = "v2/" + slice.queued_resource, .patience = kCallPatience});
  if (text_at(queued, "/state/state").starts_with("SUSPEND") &&
      text_at(queued, "/state/stateInitiator") == "SERVICE")
    return preempted(slice);
  return {Problem::tpu_deleted, fmt::format("the TPU {} was deleted", slice.name), "create it anew"};
}

TpuFate fate_of_slice(Api& api, const Slice& slice) {
  const bool found_by_metadata = slice.id.empty();
  if (found_by_metadata && api.settings().metadata("instance/preempted") == "TRUE") return preempted(slice);
  const Json json = api.call({.path = "v2/" + slice.path(), .patience = kCallPatience});
  if (json.is_null()) return found_by_metadata ? TpuFate{} : fate_of_deleted(api, slice);
  const TpuNode node = read_node(json);
  if (node.is_preempted()) return preempted(slice);
  if (node.state == "DELETING" || (!found_by_metadata && node.slice.id != slice.id))
    return fate_of_deleted(api, slice);
  if (node.under_maintenance || node.state == "REPAIRING") {
    return {Problem::maintenance,
            fmt::format("the TPU {} is under maintenance{}{}", slice.name,
                        node.health_description.empty() ? "" : ": ", node.health_description),
            "it comes back by itself; run the job again with `tpu.wait`"};
  }
  if (node.state.starts_with("STOP"))
    return {Problem::tpu_stopped, fmt::format("the TPU {} was stopped", slice.name),
            "gcloud compute tpus tpu-vm start " + gcloud_target(slice)};
  return {};
}

/// No status tells a preemption from a stop, but an operation does. Google keeps those for weeks.
bool was_preempted(Api& api, const Vm& vm, const std::string& last_start) {
  const Time since = parse_timestamp(last_start).value_or(wall_clock_now() - 24h);
  const std::string filter =
      fmt::format(R"((operationType="compute.instances.preempted") (targetId={}))", vm.id);
  const Json list = api.call(
      {.service = "compute",
       .path = vm.path.substr(0, vm.path.rfind("/instances/")) + "/operations?filter=" + url_encode(filter),
       .patience = kCallPatience});
  return std::ranges::any_of(at(list, "/items"), [&](const Json& operation) {
    return text_at(operation, "/targetId") == vm.id &&
           parse_timestamp(text_at(operation, "/insertTime")).value_or(since) >= since;
  });
}

TpuFate fate_of_vm(Api& api, const Vm& vm) {
  const std::optional<Instance> now = get_instance(api, vm.path, kCallPatience);
  const bool is_same = now && now->id == vm.id;
  if (is_same && now->runs()) return {};
  if (was_preempted(api, vm, is_same ? now->last_start : ""))
    return {Problem::preempted, vm.host + " was preempted",
            "`restart` and `checkpoints` see a job through that", vm.host};
  if (!is_same) return {Problem::tpu_deleted, vm.host + " was deleted", "create it anew", vm.host};
  if (now->status == "REPAIRING" || now->maintenance == "ONGOING")
    return {Problem::maintenance, vm.host + " is under maintenance",
            "it comes back by itself, and `restart` waits for that", vm.host};
  return {Problem::tpu_stopped, fmt::format("{} is {}", vm.host, now->status), "start it again", vm.host};
}

TpuFate ask_once(Api& api, const Tpu& tpu) {
  const size_t slices = tpu.slices.size();
  std::vector<TpuFate> fates(slices + tpu.vms.size());
  for_each_at_once(fates.size(), kMostCallsAtOnce, [&](size_t i) {
    if (i >= slices) fates[i] = fate_of_vm(api, tpu.vms[i - slices]);
    if (i < slices && tpu.slices[i].compute_path.empty()) fates[i] = fate_of_slice(api, tpu.slices[i]);
  });
  // Preempting one instance of a slice stops the others.
  auto fate = std::ranges::find(fates, Problem::preempted, &TpuFate::kind);
  if (fate == fates.end())
    fate = std::ranges::find_if(fates, [](const TpuFate& each) { return each.kind != Problem::none; });
  if (fate != fates.end()) return *fate;
  return {.message = slices > 0 ? "Google reports nothing wrong with the TPU"
                                : "Google reports nothing wrong with the instances"};
}

}  // namespace

TpuFate Cloud::fate_of(const Tpu& tpu, Duration persistence) const {
  try {
    // Each instance takes a call of its own, so those are only asked about at the beginning and at the end.
    const Duration pause = tpu.vms.empty() ? kPause : std::max<Duration>(persistence - kPause, kPause);
    for (const Time end = monotonic_now() + persistence;; pause_for(pause)) {
      if (TpuFate fate = ask_once(*api_, tpu); fate.kind != Problem::none || monotonic_now() + pause > end)
        return fate;
    }
  } catch (const std::exception& error) {
    return {.message = fmt::format("Google could not be asked about the {}: {}",
                                   tpu.slices.empty() ? "instances" : "TPU", error.what()),
            .is_unknown = true};
  }
}

}  // namespace tpurun
