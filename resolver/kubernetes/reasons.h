// What a cluster's own words say of a run's pods. Nothing here calls one.
#pragma once

#include "base/problem.h"
#include "resolver/kubernetes/manifests.h"

namespace tpurun::kubernetes {

/// Why something is not there yet, in one sentence.
struct Wait {
  std::string reason, hint;
  bool is_hopeless = false;
};

struct Pod {
  std::string name, group, ip, node;
  int host = -1;  ///< -1 for a controller's.
  std::string run_id;
  bool is_usable = false;
  bool has_ended = false;  ///< Or it is being deleted.
  bool has_left = false;   ///< It has ended by itself, so it will not be replaced.
  Wait wait;
  Problem fate = Problem::none;  ///< `preempted` or `oom`.
  std::string story;             ///< What has become of it, if anything has.
};

// These take what the API gives, and ignore whatever they do not understand.

Pod read_pod(const Json& json);
/// Why a Job has too few pods, from its events and Kueue's workloads; or what holds up a pod, from that one's
/// events.
std::optional<Wait> explain_events(const Json& events, int pods);
std::optional<Wait> explain_workload(const Json& workload);

/// Such as "500m" or "8Gi".
std::optional<double> parse_quantity(std::string_view text);

}  // namespace tpurun::kubernetes
