// The Cloud TPU or the instances that a job runs on, as Google has described them.
#pragma once

#include <string>
#include <vector>

namespace tpurun {

struct TpuWorker {
  std::string internal_address, external_address;
  int port = 8470;  ///< The runtime's, never SSH's.
};

/// One TPU in Google's API, which is a whole pod however many hosts it has.
struct Slice {
  std::string name, project, zone;
  std::string id;  ///< A pod that is created again under its name has another.
  std::string type, runtime_version;
  std::string queued_resource;  ///< The full path of the one that asked for it.
  std::vector<TpuWorker> workers;
  int chips_per_host = 0;    ///< 0 for a type that is not known.
  std::string chip_grid;     ///< "8,16,1"; empty when unknown.
  std::string compute_path;  ///< Of its group or instance, if it is Compute Engine's.

  std::string path() const {
    return compute_path.empty() ? "projects/" + project + "/locations/" + zone + "/nodes/" + name
                                : compute_path;
  }
};

/// PyTorch/XLA and JAX run a process on each of the two devices of a TPU7x chip.
inline int devices_per_chip(const std::string& type) { return type.starts_with("tpu7x") ? 2 : 1; }

/// A host that is a Compute Engine instance.
struct Vm {
  std::string host, path, id;
};

struct Tpu {
  std::vector<Slice> slices;  ///< None for a job without `tpu`.
  /// A TPU Node, the older kind: it takes no SSH, and the workers reach it over gRPC.
  bool is_remote = false;
  /// The slices were named one by one, so their metadata does not tell them of each other.
  bool joined_by_launcher = false;

  std::vector<Vm> vms;
  /// Where the agents ask for notices of preemption and maintenance; empty if they do not.
  std::string metadata_host;

  bool is_on_google() const { return !slices.empty() || !vms.empty(); }
  bool hosts_the_workers() const { return !slices.empty() && !is_remote; }
};

/// What a TPU VM's own metadata says of its slice.
struct SliceFacts {
  int worker = -1;  ///< -1 if it does not say.
  std::vector<std::string> addresses;
  std::string type, chip_grid;
};

/// A host's place in a pod.
struct PodPlace {
  size_t slice = 0, worker = 0;
};

}  // namespace tpurun
