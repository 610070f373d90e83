// What a process has open.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "base/text.h"

namespace tpurun::agent {

struct OpenFiles {
  std::vector<uint64_t> sockets;  ///< Their inodes.
  Strings accelerators;           ///< Paths.
  Strings writing;                ///< Paths.
  Strings consoles;               ///< Those of them that are its stdout or stderr.
};

OpenFiles read_open_files(pid_t pid);

}  // namespace tpurun::agent
