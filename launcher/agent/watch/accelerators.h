// The device files of this host's GPUs and TPU chips.
#pragma once

#include "base/text.h"

namespace tpurun::agent {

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

}  // namespace tpurun::agent
