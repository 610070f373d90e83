// The job's checkpoint folder on this host. Every call blocks, and may throw std::system_error.
#pragma once

#include "launcher/checkpoint/store.h"
#include "resolver/plan/plan.h"

namespace tpurun::agent {

struct FolderListing {
  SavedFiles files;  ///< By name.
  Strings folders;   ///< Each with a slash at its end, after its parent. The first is the empty name.
};

class CheckpointFolder {
 public:
  CheckpointFolder() = default;
  /// A relative path starts at the current folder.
  CheckpointFolder(const Checkpoints& wish, const std::string& home);

  const std::string& path() const { return path_; }
  std::string path_of(const std::string& name) const { return path_ + "/" + name; }
  checkpoint::Store store() const { return checkpoint::Store(checkpoint::store_for(path_)); }
  /// Logs and the like are no part of a checkpoint, and are left alone.
  bool is_excluded(const std::string& name) const;
  /// `on_folder` is called before each folder is read.
  FolderListing list(const std::function<void(const std::string& name)>& on_folder = {}) const;

 private:
  std::string path_;
  Strings exclude_;
};

bool is_same_listing(const SavedFiles& a, const SavedFiles& b);
/// `before` is by name too.
FolderChanges changes_between(const SavedFiles& before, const FolderListing& now);
/// Null if the listing has no such name.
const SavedFile* find_file(const SavedFiles& listing, const std::string& name);

}  // namespace tpurun::agent
