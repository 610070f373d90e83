// The host's files, and who has them open.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <map>
#include <set>

#include "base/text.h"
#include "launcher/protocol/written_file.h"

namespace tpurun::agent {

// What a process has open.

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

// Finding files on the host's disk. It may block, so it is for background jobs.

std::string real_path(const std::string& path);

/// Visits all but folders at or under the roots, shallow ones first. A folder is entered if `enter`, which
/// gets the names in it, allows that.
void walk(const Strings& roots, const std::function<bool(const std::string&, const Strings&)>& enter,
          const std::function<void(const std::string& path, const struct stat&)>& visit);

/// Visits the files and links that a pattern names, from the current folder. A link is only followed where
/// the pattern spells its name out, since such a one usually leads to a larger disk.
void find_files(const std::string& pattern, const std::function<void(WrittenFile)>& visit);

}  // namespace tpurun::agent
