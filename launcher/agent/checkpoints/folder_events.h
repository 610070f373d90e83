// What the kernel tells of the checkpoint folder. Writes by other machines make no events.
#pragma once

#include <map>
#include <set>

#include "launcher/agent/checkpoints/folder.h"

namespace tpurun::agent {

class FolderEvents {
 public:
  enum class Kind : uint8_t {
    created,
    modified,
    closed,
    renamed_to,
    renamed_from,
    deleted,
    reopened,
    was_read
  };
  struct Event {
    Kind kind{};
    std::string name;  ///< A folder's ends with a slash.
  };

  explicit FolderEvents(CheckpointFolder folder);

  /// It is readable when something has happened.
  int bell() const { return inotify_.get(); }
  std::vector<Event> read();
  /// From now on it also hears of the folders that are listed.
  FolderListing list();
  /// Whether the file's folder was heard of before the latest listing.
  bool was_heard(const std::string& name) const { return !unheard_.contains(folder_of(name)); }
  /// Until the file is next written, gives `reopened` when it is opened, and `was_read` when a reader closes
  /// it.
  void await_reopening(const std::string& name);

 private:
  CheckpointFolder folder_;
  Fd inotify_;
  std::map<int, std::string> folders_, files_;  ///< By their watches.
  std::set<std::string> unheard_;
};

}  // namespace tpurun::agent
