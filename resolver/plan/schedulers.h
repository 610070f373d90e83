// The machines that tpurun asks a scheduler for.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace tpurun {

/// A spec's `kubernetes`.
struct PodWish {
  std::string context, space, queue;  ///< `space` is the namespace.
  int pods = 0;
  std::string image;
  std::string resources, pod_template, controller_template;  ///< As JSON; empty for none.
  std::chrono::milliseconds wait = std::chrono::hours(1), keep{};
  // For GKE's TPUs.
  std::string tpu_accelerator, tpu_topology;
  int slices = 1, chips_per_pod = 0;
};

/// How a run's pods are entered.
struct Pods {
  std::string group;                 ///< The name of their Service, with which their Jobs' names begin.
  std::vector<std::string> kubectl;  ///< With its context and namespace. Empty inside the cluster.
  int port = 0;                      ///< Of each pod's door.
  std::string key;  ///< It opens the doors. If it is empty, the pod that is entered knows it.
  /// By the hosts' addresses. Inside the cluster there are none, and those are looked up.
  struct Known {
    std::string address, name, ip;
  };
  std::vector<Known> known;
};

/// A spec's `slurm`, where that asks for an allocation.
struct BatchWish {
  int nodes = 0;
  std::string partition, time, gpus_per_node;
  std::vector<std::string> arguments;
  std::chrono::milliseconds wait = std::chrono::hours(7 * 24);
};

}  // namespace tpurun
