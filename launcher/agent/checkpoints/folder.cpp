#include "launcher/agent/checkpoints/folder.h"

#include <fcntl.h>
#include <fnmatch.h>

#include <filesystem>
#include <map>
#include "base/process.h"

namespace tpurun::agent {

namespace fs = std::filesystem;

CheckpointFolder::CheckpointFolder(const Checkpoints& wish, const std::string& home, std::string host)
    : boot(boot_id()),
      path_(fs::weakly_canonical(fs::absolute(expand_home(wish.path, home)))),
      host_(std::move(host)),
      exclude_(wish.exclude) {
  for (std::string& pattern : exclude_) pattern.erase(pattern.find_last_not_of('/') + 1);
  if (fs::exists(path_) && !fs::is_directory(path_))
    throw std::system_error(ENOTDIR, std::generic_category(), path_);
  if ((fs::current_path().string() + "/").starts_with(path_ + "/"))
    throw std::system_error(EINVAL, std::generic_category(), path_ + " holds the work folder");
}

bool CheckpointFolder::is_excluded(const std::string& name) const {
  const std::string leaf = leaf_of(name);
  // NFS gives such a name to a file that has been deleted and is still open.
  return leaf == sync::kOwnFolder || leaf.starts_with(".tpurun-probe-") || leaf.starts_with(".nfs") ||
         any_of(exclude_, [&](const std::string& pattern) {
           return fnmatch(pattern.c_str(), leaf.c_str(), 0) == 0 || is_named_by(pattern, name);
         });
}

FolderListing CheckpointFolder::list(const std::function<void(const std::string&)>& on_folder) const {
  FolderListing listing;
  const auto add = [&](const std::string& name) {
    const struct stat status = status_of(path_of(name));
    if (S_ISDIR(status.st_mode))
      listing.folders.push_back({name.empty() ? "" : name + "/", status.st_mode, 0, modified_at(status)});
    if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))
      listing.files.push_back({name, status.st_mode, status.st_size, modified_at(status),
                               S_ISLNK(status.st_mode) ? read_link(path_of(name)) : ""});
  };
  add("");
  for (size_t read = 0; read < listing.folders.size();) {
    const std::string folder = listing.folders[read++].name;
    if (on_folder) on_folder(folder);
    for (const std::string& leaf : list_directory(path_of(folder))) {
      if (!is_excluded(folder + leaf)) add(folder + leaf);
    }
  }
  std::ranges::sort(listing.files, {}, &SavedFile::name);
  std::ranges::sort(listing.folders, {}, &SavedFile::name);
  return listing;
}

bool CheckpointFolder::is_mount() const {
  struct statx own{};
  struct statx above{};
  if (statx(AT_FDCWD, path_.c_str(), 0, 0, &own) != 0 ||
      statx(AT_FDCWD, path_of("..").c_str(), 0, 0, &above) != 0)
    return false;
  constexpr uint64_t kMountRoot = 0x2000;  // The headers of Linux only have it from 5.8 on.
  return (own.stx_attributes & kMountRoot) != 0 || own.stx_dev_major != above.stx_dev_major ||
         own.stx_dev_minor != above.stx_dev_minor;
}

/// It is a folder and no link, since a mounted bucket has no links.
std::string CheckpointFolder::probe_identity() const {
  const std::string probe = path_of(sync::kOwnFolder);
  const std::string draft = probe + "-probe-" + random_word(8);
  if (list_directory(probe).empty()) {
    make_folders(draft + "/" + random_word(16));
    if (rename(draft.c_str(), probe.c_str()) != 0) remove_tree(draft);
  }
  const Strings words = list_directory(probe);
  return words.empty() ? "" : words[0];
}

void CheckpointFolder::remove_probe() const {
  const fs::path probe = path_of(sync::kOwnFolder);
  for (const std::string& word : is_mount() ? list_directory(probe) : Strings{})
    rmdir((probe / word).c_str());
  rmdir(probe.c_str());
}

void CheckpointFolder::write_record(const checkpoint::FolderRecord& record) const {
  const bool is_routine = record.stage == checkpoint::FolderRecord::Stage::in_use;
  if (!(is_routine ? replace_file : commit_file)(record_path(), encode_record(record), 0600))
    throw_errno("cannot write in " + records_folder());
}

const SavedFile* find_file(const SavedFiles& listing, const std::string& name) {
  const auto found = std::ranges::lower_bound(listing, name, {}, &SavedFile::name);
  return found != listing.end() && found->name == name ? &*found : nullptr;
}

FolderChanges changes_between(const SavedFiles& before, const SavedFiles& now) {
  FolderChanges changes;
  for (const SavedFile& file : now) {
    const SavedFile* earlier = find_file(before, file.name);
    if (earlier != nullptr && earlier->is_same_version(file)) continue;
    // The link of an absent file that the job has renamed must not hide the file that another host has.
    const bool is_absent = contains(file.target, "/checkpoints.1/") && contains(file.target, "/absent/");
    if (!is_absent) changes.written.push_back(file);
    if (is_absent && earlier != nullptr) changes.removed.push_back(file.name);
  }
  for (const SavedFile& file : before) {
    if (find_file(now, file.name) == nullptr) changes.removed.push_back(file.name);
  }
  return changes;
}

SavedFiles with_changes(const SavedFiles& before, const FolderChanges& changes) {
  std::map<std::string_view, const SavedFile*> by_name;
  for (const SavedFile& file : before) by_name[file.name] = &file;
  for (const std::string& name : changes.removed) by_name.erase(name);
  for (const SavedFile& file : changes.written) by_name[file.name] = &file;
  return mapped(by_name, [](const auto& entry) { return *entry.second; });
}

}  // namespace tpurun::agent
