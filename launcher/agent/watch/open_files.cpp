#include "launcher/agent/watch/open_files.h"

#include <fcntl.h>

#include "launcher/agent/watch/accelerators.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {

namespace {

std::map<std::string, Opening> openings_of(pid_t pid, const std::string& prefix) {
  std::map<std::string, Opening> found;
  for (const std::string& fd : list_directory(proc_path(pid, "fd"))) {
    const std::string path = read_link(proc_path(pid, "fd/" + fd));
    if (!path.starts_with(prefix)) continue;
    const std::string info = read_proc(pid, "fdinfo/" + fd);
    const int64_t flags = parse_integer(proc_field(info, "flags"), 8).value_or(O_RDONLY);
    if ((flags & O_ACCMODE) == O_RDONLY) continue;
    found[path] = std::max(found[path], (flags & O_APPEND) != 0         ? Opening::appending
                                        : fd == "1" || fd == "2"        ? Opening::console
                                        : (flags & O_ACCMODE) == O_RDWR ? Opening::updating
                                                                        : Opening::writing);
  }
  return found;
}

}  // namespace

std::map<std::string, Opening> find_open_below(const std::string& folder) {
  std::map<std::string, Opening> found;
  for (const ProcessStat& process : descendants_of(getpid(), read_all_processes())) {
    found.merge(openings_of(process.pid, folder));
    const std::string maps = read_proc(process.pid, "maps");
    for (size_t at = maps.find(folder); at != std::string::npos; at = maps.find(folder, at + 1)) {
      const size_t line = maps.rfind('\n', at) + 1;
      if (contains(std::string_view(maps).substr(line, at - line), " rw-s "))
        found.emplace(maps.substr(at, maps.find('\n', at) - at), Opening::updating);
    }
  }
  return found;
}

bool is_appending(pid_t pid, const std::string& path) {
  return openings_of(pid, path)[path] == Opening::appending;
}

OpenFiles read_open_files(pid_t pid) {
  OpenFiles files;
  const std::string folder = proc_path(pid, "fd/");
  for (const std::string& fd : list_directory(folder)) {
    files.has_any = true;
    const std::string link = folder + fd;
    const std::string target = read_link(link);
    struct stat status{};
    if (target.starts_with("socket:[")) {
      files.sockets.push_back(number_in<uint64_t>(target.substr(8, target.size() - 9)));
    } else if (target == "anon_inode:[eventfd]") {
      files.has_eventfd = true;
    } else if (!accelerators().kind_of(target).empty()) {
      files.accelerators.push_back(target);
    } else if (target.starts_with('/') && lstat(link.c_str(), &status) == 0 &&
               (status.st_mode & S_IWUSR) != 0) {
      files.writing.push_back(target);  // The link's own mode tells how the file was opened.
      if (!target.starts_with("/dev/") || target.starts_with("/dev/shm/"))
        files.writing_fds.emplace(target, fd);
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
