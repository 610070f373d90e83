#include "launcher/agent/checkpoints/folder_events.h"

#include <sys/inotify.h>

#include <array>
#include <cstring>
#include <filesystem>

namespace tpurun::agent {
namespace {

using Kind = FolderEvents::Kind;

/// A user has only so many watches.
constexpr size_t kMostWatchedFiles = 1024;
constexpr std::array<std::pair<uint32_t, Kind>, 6> kKinds{{{IN_CREATE, Kind::created},
                                                           {IN_MODIFY, Kind::modified},
                                                           {IN_CLOSE_WRITE, Kind::closed},
                                                           {IN_MOVED_TO, Kind::renamed_to},
                                                           {IN_MOVED_FROM, Kind::renamed_from},
                                                           {IN_DELETE, Kind::deleted}}};
constexpr uint32_t kEvents =
    IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_ONLYDIR | IN_EXCL_UNLINK;

}  // namespace

FolderEvents::FolderEvents(CheckpointFolder folder)
    : folder_(std::move(folder)), inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {}

FolderListing FolderEvents::list() {
  unheard_.clear();
  // Until the folder is there, whatever is made beside it rings the bell.
  if (!exists(folder_.path()))
    inotify_add_watch(bell(), std::filesystem::path(folder_.path()).parent_path().c_str(),
                      IN_CREATE | IN_MOVED_TO | IN_ONESHOT);
  return folder_.list([this](const std::string& name) {
    const int watch = inotify_add_watch(bell(), folder_.path_of(name).c_str(), kEvents);
    const auto [entry, is_new] = folders_.try_emplace(watch, name);
    if (std::exchange(entry->second, name) != name || is_new || watch < 0) unheard_.insert(name);
  });
}

void FolderEvents::await_reopening(const std::string& name) {
  if (files_.size() >= kMostWatchedFiles) inotify_rm_watch(bell(), files_.extract(files_.begin()).key());
  const int watch = inotify_add_watch(bell(), folder_.path_of(name).c_str(), IN_OPEN | IN_CLOSE);
  if (watch >= 0) files_[watch] = name;
}

std::vector<FolderEvents::Event> FolderEvents::read() {
  std::vector<Event> events;
  std::array<char, 65536> buffer;
  for (ssize_t count = 0; (count = ::read(bell(), buffer.data(), buffer.size())) > 0;) {
    inotify_event event{};
    for (const char* at = buffer.data(); at < buffer.data() + count; at += sizeof event + event.len) {
      std::memcpy(&event, at, sizeof event);
      if (const auto file = files_.find(event.wd); file != files_.end()) {
        if ((event.mask & IN_OPEN) != 0) events.push_back({Kind::reopened, file->second});
        if ((event.mask & IN_CLOSE_NOWRITE) != 0) events.push_back({Kind::was_read, file->second});
        if ((event.mask & (IN_OPEN | IN_CLOSE_NOWRITE)) == 0)
          inotify_rm_watch(bell(), files_.extract(file).key());
      }
      const auto folder = folders_.find(event.wd);
      if (folder == folders_.end()) continue;
      const std::string name = event.len > 0 ? folder->second + (at + sizeof event) : "";
      if ((event.mask & IN_IGNORED) != 0) folders_.erase(folder);
      if (name.empty() || folder_.is_excluded(name)) continue;
      for (const auto& [bit, kind] : kKinds) {
        if ((event.mask & bit) != 0)
          events.push_back({kind, (event.mask & IN_ISDIR) != 0 ? name + "/" : name});
      }
    }
  }
  return events;
}

}  // namespace tpurun::agent
