// Whether Google has taken the TPU away from under a job.
#include <fmt/core.h>

#include <future>

#include "base/interruption.h"
#include "resolver/tpu/api.h"
#include "resolver/tpu/cloud.h"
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

TpuFate ask_once(Api& api, const Tpu& tpu) {
  std::vector<std::future<TpuFate>> answers;
  answers.reserve(tpu.slices.size());
  for (const Slice& slice : tpu.slices)
    answers.push_back(std::async(std::launch::async, fate_of_slice, std::ref(api), std::cref(slice)));
  for (auto& answer : answers) {
    if (TpuFate fate = answer.get(); fate.kind != Problem::none) return fate;
  }
  return {.message = "Google reports nothing wrong with the TPU"};
}

}  // namespace

TpuFate Cloud::fate_of(const Tpu& tpu, Duration persistence) const {
  try {
    for (const Time end = monotonic_now() + persistence;; pause_for(kPause)) {
      if (TpuFate fate = ask_once(*api_, tpu); fate.kind != Problem::none || monotonic_now() + kPause > end)
        return fate;
    }
  } catch (const std::exception& error) {
    return {.message = fmt::format("Google could not be asked about the TPU: {}", error.what())};
  }
}

}  // namespace tpurun
