// Counting GPUs as CUDA and ROCm do, and how much they are used.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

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

}  // namespace tpurun::agent
