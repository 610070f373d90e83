#include "launcher/agent/watch/open_files.h"

#include <sys/stat.h>

#include <cctype>

#include "base/file.h"
#include "launcher/agent/watch/accelerators.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {

OpenFiles read_open_files(pid_t pid) {
  OpenFiles files;
  const std::string folder = proc_path(pid, "fd/");
  for (const std::string& fd : list_directory(folder)) {
    files.has_any = true;
    const std::string link = folder + fd;
    const std::string target = read_link(link);
    struct stat status{};
    if (target.starts_with("socket:[")) {
      files.sockets.push_back(
          static_cast<uint64_t>(parse_integer(target.substr(8, target.size() - 9)).value_or(0)));
    } else if (!accelerators().kind_of(target).empty()) {
      files.accelerators.push_back(target);
    } else if (target.starts_with('/') && lstat(link.c_str(), &status) == 0 &&
               (status.st_mode & S_IWUSR) != 0) {
      files.writing.push_back(target);  // The link's own mode tells how the file was opened.
      if (fd == "1" || fd == "2") files.consoles.push_back(target);
    }
  }
  return files;
}

Writers find_writers() {
  Writers writers;
  for (const pid_t pid : list_pids()) {
    const OpenFiles files = read_open_files(pid);
    if (files.has_any) writers.living.insert(pid);
    for (const std::string& path : files.writing) {
      std::vector<pid_t>& pids = writers.of_path[path];
      if (pids.empty() || pids.back() != pid) pids.push_back(pid);
    }
  }
  return writers;
}

}  // namespace tpurun::agent
