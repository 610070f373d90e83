// The job's checkpoint folder on this host. Every call blocks, and may throw std::system_error.
#pragma once

#include "launcher/checkpoint/store.h"

namespace tpurun::agent {

struct FolderListing {
  SavedFiles files, folders;  ///< Both by name.
};

class CheckpointFolder {
 public:
  CheckpointFolder() = default;
  /// A relative path starts at the current folder.
  CheckpointFolder(const Checkpoints& wish, const std::string& home, std::string host);

  const std::string& path() const { return path_; }
  std::string path_of(const std::string& name) const { return path_ + "/" + name; }
  const std::string& host() const { return host_; }
  checkpoint::Store store() const {
    return checkpoint::Store(checkpoint::store_for(path_), path_, free_bytes);
  }
  /// Such a file is no part of any checkpoint.
  bool is_excluded(const std::string& name) const;
  /// `on_folder` is called before each folder is read.
  FolderListing list(const std::function<void(const std::string& name)>& on_folder = {}) const;

  /// The store beside a mount is on another disk, so it cannot tell who shares the folder.
  bool is_mount() const;
  /// It leaves a mark in the folder, which `remove_probe` takes away before the job can see it.
  std::string probe_identity() const;
  void remove_probe() const;

  std::string records_folder() const { return store().folder() + "/records"; }
  std::string record_path() const { return records_folder() + "/" + replace_all(host_, "/", "_"); }
  /// One that says how an attempt begins or ends outlasts a power cut.
  void write_record(const checkpoint::FolderRecord& record) const;

  // Tests replace these.
  checkpoint::FreeBytes free_bytes = free_bytes_at;
  std::string boot;

 private:
  std::string path_, host_;
  Strings exclude_;
};

/// `before` is by name too. The folders are left empty.
FolderChanges changes_between(const SavedFiles& before, const SavedFiles& now);
/// By name.
SavedFiles with_changes(const SavedFiles& before, const FolderChanges& changes);
/// Null if the listing has no such name.
const SavedFile* find_file(const SavedFiles& listing, const std::string& name);

// The checkpoint folder before an attempt: how the last one has left it, and what a person has done since.

/// What has changed since `setup_began`, by the clock of files, is the work of `sync` or `setup`. Of the
/// server only the store is filled in. Blocks, and may throw std::system_error.
Inventory take_inventory(const CheckpointFolder& folder, int64_t setup_began);

/// The latest record in the store, which hosts may share.
std::optional<checkpoint::FolderRecord> latest_record(const CheckpointFolder& folder);
/// Whether an agent is watching the folder.
bool is_in_use(const CheckpointFolder& folder);

}  // namespace tpurun::agent
