// What a process has open.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "base/text.h"

namespace tpurun::agent {

struct OpenFiles {
  bool has_any = false;                            ///< A process that is exiting has none.
  std::vector<uint64_t> sockets;                   ///< Their inodes.
  Strings accelerators;                            ///< Paths.
  Strings writing;                                 ///< Paths.
  Strings consoles;                                ///< Those of them that are its stdout or stderr.
  std::map<std::string, std::string> writing_fds;  ///< By their paths.
  bool has_eventfd = false;                        ///< Threads wake each other by writing to one.
};

OpenFiles read_open_files(pid_t pid);

enum class Opening : uint8_t {
  writing,
  updating,  ///< For reading too, or as a shared mapping.
  appending,
  console,  ///< As stdout or stderr, and not for appending.
};
/// By their paths, the files under `folder` that this process's descendants can write.
std::map<std::string, Opening> find_open_below(const std::string& folder);
bool is_appending(pid_t pid, const std::string& path);

/// Who has which file open for writing, among all processes that can be seen.
struct Writers {
  std::map<std::string, std::vector<pid_t>> of_path;
  std::set<pid_t> living;
};
Writers find_writers();

}  // namespace tpurun::agent
