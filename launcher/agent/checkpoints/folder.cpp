#include "launcher/agent/checkpoints/folder.h"

#include <fnmatch.h>

#include <array>
#include <filesystem>
#include <set>

namespace tpurun::agent {
namespace {

namespace fs = std::filesystem;

constexpr std::array kIncidental{"*.log",   "*.out",    "*.err",    "*.tfevents.*",  "*.csv",   "*.tsv",
                                 "*.jsonl", "log*.txt", "*log.txt", "*logs.txt",     "stdout*", "stderr*",
                                 "wandb",   "*.lock",   ".nfs*",    sync::kOwnFolder};

}  // namespace

CheckpointFolder::CheckpointFolder(const Checkpoints& wish, const std::string& home)
    : path_(fs::weakly_canonical(fs::absolute(expand_home(wish.path, home)))), exclude_(wish.exclude) {
  for (std::string& pattern : exclude_) pattern.erase(pattern.find_last_not_of('/') + 1);
  if (fs::exists(path_) && !fs::is_directory(path_))
    throw std::system_error(ENOTDIR, std::generic_category(), path_);
  if ((fs::current_path().string() + "/").starts_with(path_ + "/"))
    throw std::system_error(EINVAL, std::generic_category(), path_ + " holds the work folder");
}

bool CheckpointFolder::is_excluded(const std::string& name) const {
  const std::string last = name.substr(name.rfind('/') + 1);
  const auto names_last = [&](const char* pattern) { return fnmatch(pattern, last.c_str(), 0) == 0; };
  return std::ranges::any_of(kIncidental, names_last) ||
         std::ranges::any_of(exclude_, [&](const std::string& pattern) {
           return names_last(pattern.c_str()) || is_named_by(pattern, name);
         });
}

FolderListing CheckpointFolder::list(const std::function<void(const std::string&)>& on_folder) const {
  FolderListing listing;
  if (std::error_code ignored; fs::is_directory(path_, ignored)) listing.folders.emplace_back();
  for (size_t i = 0; i < listing.folders.size(); ++i) {
    const std::string folder = listing.folders[i];
    if (on_folder) on_folder(folder);
    for (const std::string& last : list_directory(path_of(folder))) {
      const std::string name = folder + last;
      struct stat status{};
      if (is_excluded(name) || lstat(path_of(name).c_str(), &status) != 0) continue;
      if (S_ISDIR(status.st_mode)) listing.folders.push_back(name + "/");
      if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))
        listing.files.push_back({name, status.st_mode, status.st_size, sync::modified_at(status),
                                 S_ISLNK(status.st_mode) ? read_link(path_of(name)) : ""});
    }
  }
  std::ranges::sort(listing.files, {}, &SavedFile::name);
  return listing;
}

bool is_same_listing(const SavedFiles& a, const SavedFiles& b) {
  return std::ranges::equal(a, b, &SavedFile::is_same_version);
}

const SavedFile* find_file(const SavedFiles& listing, const std::string& name) {
  const auto found = std::ranges::lower_bound(listing, name, {}, &SavedFile::name);
  return found != listing.end() && found->name == name ? &*found : nullptr;
}

FolderChanges changes_between(const SavedFiles& before, const FolderListing& now) {
  FolderChanges changes;
  for (const SavedFile& file : now.files) {
    const SavedFile* earlier = find_file(before, file.name);
    if (earlier == nullptr || !earlier->is_same_version(file)) changes.written.push_back(file);
  }
  const std::set<std::string> folders(now.folders.begin(), now.folders.end());
  std::set<std::string> gone;
  for (const SavedFile& file : before) {
    if (find_file(now.files, file.name) != nullptr) continue;
    changes.removed.push_back(file.name);
    size_t end = 0;
    while (folders.contains(file.name.substr(0, end)) && file.name.find('/', end) != std::string::npos)
      end = file.name.find('/', end) + 1;
    if (!folders.contains(file.name.substr(0, end))) gone.insert(file.name.substr(0, end));
  }
  changes.removed_folders.assign(gone.begin(), gone.end());
  return changes;
}

}  // namespace tpurun::agent
