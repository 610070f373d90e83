// A detached run on Kubernetes is behind `via` too: its tpurun runs in a controller's pod. In place of a host
// it has "kubernetes", or "kubernetes:CONTEXT/NAMESPACE". Every call blocks, and may throw.
#pragma once

#include "launcher/provider/kubernetes/cluster.h"

namespace tpurun::via {

bool is_cluster(const std::string& host);

struct Controller {
  kubernetes::Cluster cluster;
  std::string pod, group, run_id;

  /// In the form that says where it is for good.
  std::string host() const { return "kubernetes:" + cluster.name(); }
  /// Its one host is the pod.
  Plan plan() const;
  /// Says what only the cluster knows: why a pod of the run has been killed, and what holds up its
  /// replacement.
  void explain_pods() const;
  /// With the workers' pods, if those are still there.
  void remove() const;
};

/// The oldest first.
std::vector<Controller> list_controllers(const std::string& host);
/// By the run's id, a prefix of that or its name; the latest for an empty `wanted`. Nothing if none is there.
std::optional<Controller> find_controller(const std::string& host, const std::string& wanted);

}  // namespace tpurun::via
