#pragma once

#include <string_view>
#include <vector>

namespace tpurun {

struct WorkerFile {
  std::string_view path, bytes;
};

/// The Python files, libtpurun with its headers, and py-spy, which the build puts into the agent.
std::vector<WorkerFile> worker_files();

}  // namespace tpurun
