#include "launcher/agent/workers/shared_memory.h"

#include <sys/statvfs.h>
#include <csignal>

namespace tpurun::agent {
namespace {

constexpr std::string_view kFolder = "/dev/shm/";

/// The names of those that it has open or mapped.
Strings files_of(const ProcessStat& process) {
  Strings names;
  if (process.state == 'D') return names;  // Reading its mappings could block.
  const auto add = [&](std::string_view text) {
    if (const size_t at = text.find(kFolder); at != std::string_view::npos)
      names.emplace_back(text.substr(at + kFolder.size()));
  };
  const std::string mappings = read_proc(process.pid, "maps");
  std::ranges::for_each(split(mappings, '\n'), add);
  // A log is the user's, wherever it lies.
  for (const std::string& fd : list_directory(proc_path(process.pid, "fd"))) {
    if (fd != "1" && fd != "2") add(read_link(proc_path(process.pid, "fd/" + fd)));
  }
  return names;
}

}  // namespace

std::string describe_shared_memory() {
  struct statvfs disk{};
  if (statvfs("/dev/shm", &disk) != 0) return {};
  const auto size = [&](fsblkcnt_t blocks) {
    return format_bytes(static_cast<int64_t>(blocks * disk.f_frsize));
  };
  return size(disk.f_blocks - disk.f_bfree) + " of " + size(disk.f_blocks);
}

void SharedMemory::begin() {
  if (earlier_) return;
  const Strings names = list_directory(std::string(kFolder));
  earlier_.emplace(names.begin(), names.end());
}

void SharedMemory::note(const ProcessStat& process, int signal) {
  if (!earlier_) return;
  Strings made = list_directory(std::string(kFolder));
  std::erase_if(made,
                [&](const std::string& name) { return earlier_->contains(name) || orphans_.contains(name); });
  // One that handles the signal decides for itself what it leaves.
  if (made.empty() || (signal != SIGKILL && catches_signal(process.pid, signal))) return;
  for (const std::string& name : files_of(process)) {
    if (has(made, name)) orphans_.insert(name);
  }
}

void SharedMemory::remove_orphans() {
  for (const ProcessStat& process : orphans_.empty() ? ProcessStats{} : read_all_processes()) {
    for (const std::string& name : files_of(process)) orphans_.erase(name);
  }
  for (const std::string& name : std::exchange(orphans_, {})) {
    const std::string path = std::string(kFolder) + name;
    if (const struct stat file = status_of(path); S_ISREG(file.st_mode) && file.st_uid == getuid())
      unlink(path.c_str());
  }
}

}  // namespace tpurun::agent
