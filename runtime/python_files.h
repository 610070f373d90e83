#pragma once

#include <string_view>
#include <vector>

namespace tpurun {

struct PythonFile {
  std::string_view path, text;
};

/// The content of runtime/python, which the build puts into the agent.
std::vector<PythonFile> python_files();

}  // namespace tpurun
