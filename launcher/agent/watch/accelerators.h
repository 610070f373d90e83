// This host's GPUs and TPU chips.
#pragma once

#include "base/file.h"
#include "base/poller.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

// The device files of this host's GPUs and TPU chips.

struct Accelerators {
  Strings gpu_files, tpu_files;
  int chips = 0;  ///< A chip may have several files.
  bool has_amd = false;

  /// "gpu", "tpu", or empty for any other path.
  std::string kind_of(const std::string& path) const;
  bool empty() const { return gpu_files.empty() && tpu_files.empty(); }
};

/// Read once.
const Accelerators& accelerators();

// Counting GPUs as CUDA and ROCm do, and how much they are used.

/// The ids, such as "GPU-1a2b", of the devices that CUDA would show, going by `nvidia-smi -L`. An older
/// driver shows a process only one MIG instance.
Strings parse_gpu_list(std::string_view listing, int driver_version);
/// Those of `present` that a variable such as CUDA_VISIBLE_DEVICES leaves. An id that is not known is empty.
Strings visible_gpus(const Strings& present, std::string_view variable);

// These block for some seconds at most. `nvidia_smi` is empty if it is not to be run.
int count_gpus(const Strings& environment, const std::string& nvidia_smi);
std::vector<GpuUse> read_gpu_use(const std::string& nvidia_smi);
/// Whether a GPU's memory is taken, though no process that lives has it.
bool has_lingering_memory(const std::string& nvidia_smi);
/// What nvidia-smi says of a GPU that has fallen off the bus; empty if none has.
std::string find_gpu_trouble(const std::string& nvidia_smi);

// Rings when any process opens an accelerator, so that a worker that holds one only briefly is still seen.

class DeviceAlarm {
 public:
  /// Never rings on a host without accelerators.
  void arm();
  /// Whether it is time to look.
  bool rings(Poller& poller);

 private:
  Fd opens_;
  int rings_left_ = 0;
  Time next_ring_{};
};

}  // namespace tpurun::agent
