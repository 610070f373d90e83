#include "launcher/agent/errands/data_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <filesystem>
#include <set>

#include "base/lifetime.h"
#include "base/owner_lock.h"
#include "launcher/protocol/fields.h"

namespace tpurun::agent {
namespace {

namespace fs = std::filesystem;
using sync::Entry;

/// Every content has this date, in the year 2000. So a write shows, which root's can be, and the caches that
/// libraries key by a file's date stay good.
constexpr int64_t kDate = 946'684'800'000'000'000;

std::string name_of(uint64_t version) { return fmt::format("{:016x}", version); }

bool is_intact(const std::string& path, const Entry& entry) {
  const struct stat status = status_of(path);
  if (S_ISLNK(entry.mode)) return read_link(path) == entry.target;
  return S_ISDIR(entry.mode) ? S_ISDIR(status.st_mode)
                             : status.st_size == entry.size && modified_at(status) == kDate;
}

std::optional<sync::Listing> read_listing(const std::string& path) {
  return fields::try_decode<sync::Listing>(read_file(path, size_t{1} << 30).value_or(""));
}

Fd lock_file(const std::string& path, int how) {
  Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (file && flock(file.get(), how) != 0 && errno == EWOULDBLOCK) file.reset();
  return file;
}

void remove_read_only_tree(const std::string& folder) {
  std::error_code ignored;
  chmod(folder.c_str(), 0700);
  for (const fs::directory_entry& each : fs::recursive_directory_iterator(folder, ignored)) {
    if (!each.is_symlink() && each.is_directory()) chmod(each.path().c_str(), 0700);
  }
  remove_tree(folder);
}

}  // namespace

std::string DataCache::tree_folder(uint64_t version) const { return folder_ + "/trees/" + name_of(version); }

Fd DataCache::hold(uint64_t version, const std::string& user) const {
  make_folders(folder_ + "/users");
  // Whoever clears the folder may take a new file for a dead agent's.
  const std::string path = fmt::format("{}/users/{}.{}", folder_, name_of(version), user);
  Fd file = hold_file(path);
  return !file || is_still_at(file.get(), path) ? std::move(file) : hold_file(path);
}

Strings DataCache::list_users() const {
  return without(list_directory(folder_ + "/users"), [this](const std::string& name) {
    const std::string path = folder_ + "/users/" + name;
    return !is_held(path) && unlink(path.c_str()) == 0;
  });
}

uint64_t DataCache::find(uint64_t version) {
  if (!held_.contains(version)) held_[version] = hold(version, "any");
  const std::string list = folder_ + "/lists/" + name_of(version);
  const std::optional<sync::Listing> listing = read_listing(list);
  const std::string tree = tree_folder(version) + "/";
  if (!listing || !all_of(*listing, [&](const Entry& entry) { return is_intact(tree + entry.path, entry); }))
    return 0;
  set_date(list, file_clock_now());
  return sync::hash_of(*listing);
}

/// An object that is in another version of the data need not be downloaded again.
void DataCache::recall_hashes() {
  const auto is_object = [](const Entry& entry) { return S_ISREG(entry.mode) && entry.hash == 0; };
  std::map<int64_t, uint64_t> hashes;
  for (const std::string& name :
       any_of(listing_, is_object) ? list_directory(folder_ + "/lists") : Strings{}) {
    for (const Entry& entry : read_listing(folder_ + "/lists/" + name).value_or(sync::Listing{}))
      hashes[entry.modified] = entry.hash;
  }
  for (Entry& entry : listing_) {
    if (is_object(entry)) entry.hash = hashes[entry.modified];
  }
}

std::vector<uint64_t> DataCache::begin(uint64_t version, sync::Listing listing) {
  identity();
  filling_.reset();
  version_ = version;
  listing_ = std::move(listing);
  recall_hashes();
  const auto list_hashes = [this] {
    return mapped(listing_, [this](const Entry& entry) {
      return S_ISREG(entry.mode) && is_intact(store_.path_of(content_of(entry)), entry) ? entry.hash : 0;
    });
  };
  const std::vector<uint64_t> had = list_hashes();
  int64_t needed = 0;
  std::set<sync::Content> counted;
  for (size_t i = 0; i < listing_.size(); ++i) {
    if (had[i] == 0 && (listing_[i].hash == 0 || counted.insert(content_of(listing_[i])).second))
      needed += listing_[i].size;
  }
  // The bound: what is not in use goes, until the cache takes half of the room that it could.
  shrink_to(((free_bytes_at(folder_) + size()) / 2) - needed);
  filling_ = lock_file(folder_ + "/filling", LOCK_SH);
  if (const int64_t shortage = needed - free_bytes_at(folder_); shortage > 0)
    throw std::system_error(ENOSPC, std::generic_category(),
                            fmt::format("{} lacks {}", folder_, format_bytes(shortage)));
  return list_hashes();
}

void DataCache::publish(const std::string& draft, const Entry& entry) const {
  if (chmod(draft.c_str(), 0444) != 0 || !set_date(draft, kDate) ||
      rename(draft.c_str(), store_.path_of(content_of(entry)).c_str()) != 0)
    throw_errno("cannot write in " + folder_);
}

void DataCache::write(uint32_t index, int64_t offset, std::string_view bytes) {
  const Entry& file = entry(index);
  if (offset == 0) {
    if (draft_) unlink(draft_path_.c_str());
    draft_ = sync::create_file(draft_path_ = store_.new_draft());
    hasher_.finish();
  }
  hasher_.add(bytes);
  if (!write_all(draft_.get(), bytes)) throw_errno("cannot write in " + folder_);
  if (offset % sync::kFlushedAtOnce >= sync::kFlushedAtOnce - std::ssize(bytes)) begin_flush(draft_.get());
  if (offset + std::ssize(bytes) < file.size) return;
  const AtScopeEnd remove_draft([this] { unlink(draft_path_.c_str()); });
  if (close(draft_.release()) != 0) throw_errno("cannot write in " + folder_);
  if (hasher_.finish() != file.hash)
    throw std::runtime_error(file.path + " has changed while it was being copied");
  publish(draft_path_, file);
}

uint64_t DataCache::add(uint32_t index, const std::function<void(int)>& fill) {
  Entry& file = entry(index);
  const std::string draft = store_.new_draft();
  const AtScopeEnd remove_draft([&] { unlink(draft.c_str()); });
  fill(sync::create_file(draft).get());
  if (status_of(draft).st_size != file.size)
    throw std::runtime_error(file.path + " has changed while it was being copied");
  file.hash = sync::hash_file(draft).value_or(0);
  publish(draft, file);
  return file.hash;
}

void DataCache::place_entry(const Entry& entry, const std::string& path) const {
  if (S_ISDIR(entry.mode)) {
    fs::create_directory(path);
    return fs::permissions(path, fs::perms(0755));
  }
  if (is_intact(path, entry)) return;
  fs::remove(path);
  if (S_ISLNK(entry.mode)) return fs::create_symlink(entry.target, path);
  const std::string content = store_.path_of(content_of(entry));
  if (!is_intact(content, entry)) throw std::runtime_error(entry.path + " has not arrived");
  // A content can only have so many links.
  if (::link(content.c_str(), path.c_str()) != 0) {
    fs::copy_file(content, path);
    set_date(path, kDate);
  }
  if ((entry.mode & S_IXUSR) != 0) fs::permissions(path, fs::perms(0555));
}

/// It works in place, so a tree that a live run reads can be mended.
uint64_t DataCache::place(const std::vector<uint64_t>& hashes, const sync::Progress& progress) {
  const Fd turn = lock_file(folder_ + "/placing", LOCK_EX);
  const std::string tree = tree_folder(version_);
  make_folders(folder_ + "/trees");
  place_entry({.mode = S_IFDIR}, tree);
  Strings folders{tree};
  Strings written{tree};
  for (size_t i = 0; i < listing_.size(); ++i, progress()) {
    listing_[i].hash = hashes.at(i);
    const std::string path = tree + "/" + listing_[i].path;
    place_entry(listing_[i], path);
    if (S_ISDIR(listing_[i].mode)) folders.push_back(path);
    if (!S_ISLNK(listing_[i].mode)) written.push_back(path);
  }
  for (const std::string& folder : folders) fs::permissions(folder, fs::perms(0555));
  if (!flush_paths(written) ||
      !replace_file(folder_ + "/lists/" + name_of(version_), fields::encode(listing_)))
    throw_errno("cannot write in " + folder_);
  filling_.reset();
  return sync::hash_of(std::exchange(listing_, {}));
}

void DataCache::remove_loose_contents() const {
  std::set<std::string> wanted;
  for (const Entry& entry : listing_) wanted.insert(content_of(entry).name());
  for (const std::string& name : list_directory(folder_ + "/contents")) {
    const std::string path = folder_ + "/contents/" + name;
    if (status_of(path).st_nlink == 1 && !wanted.contains(name)) unlink(path.c_str());
  }
}

int64_t DataCache::shrink_to(int64_t bytes) {
  const Fd alone = lock_file(folder_ + "/filling", LOCK_EX | LOCK_NB);
  if (!alone) return size();
  store_.remove_drafts();
  remove_loose_contents();
  Strings trees = list_directory(folder_ + "/trees");
  std::ranges::sort(trees, {},
                    [this](const std::string& name) { return date_of(folder_ + "/lists/" + name); });
  for (const std::string& name : trees) {
    if (size() <= bytes && bytes > 0) break;
    if (any_of(list_users(), [&](const std::string& user) { return user.starts_with(name); })) continue;
    unlink((folder_ + "/lists/" + name).c_str());
    remove_read_only_tree(folder_ + "/trees/" + name);
    remove_loose_contents();
  }
  return size();
}

bool DataCache::is_link_to_tree(const std::string& path) const {
  return contains(read_link(path), "/" + leaf_of(folder_) + "/trees/");
}

void DataCache::unlink_others(const std::string& work_folder, const Strings& wanted) const {
  for (const std::string& place : list_directory(folder_ + "/links")) {
    const std::string record = folder_ + "/links/" + place;
    const std::string path = read_link(record);
    const bool is_link = is_link_to_tree(path);
    const auto reads_it = [&](const std::string& user) { return contains(user, "." + place + "."); };
    if (is_link &&
        (!path.starts_with(work_folder + "/") || has(wanted, path) || any_of(list_users(), reads_it)))
      continue;
    if (is_link) unlink(path.c_str());
    unlink(record.c_str());
  }
}

std::variant<Fd, Refused> DataCache::link(uint64_t version, const std::string& path,
                                          const std::string& source, const std::string& run_id) const {
  const std::string place = name_of(sync::hash_of(path));
  Fd held = hold(version, place + "." + run_id);
  const std::string present = read_link(path);
  std::error_code unlike;
  if (present.empty() && fs::equivalent(path, source, unlike)) return held;
  if (!exists(folder_ + "/lists/" + name_of(version)))
    return Refused{Problem::data, "it has not got the data for " + path, "run the job again"};
  if (present == tree_folder(version)) return held;
  if (status_of(path).st_mode != 0 && !is_link_to_tree(path))
    return Refused{Problem::data, path + " is there already, so the data cannot go there",
                   "move it away, or give that entry of `data` another `to`"};
  for (const std::string& user : present.empty() ? Strings{} : list_users()) {
    const std::string lead = leaf_of(present) + "." + place + ".";
    if (user.starts_with(lead) && user != lead + run_id)
      return Refused{Problem::data,
                     fmt::format("the live run {} reads other data at {}", user.substr(lead.size()), path),
                     "wait for it, or give this job another `name` or `workdir`"};
  }
  // Hosts that share the folder do this at the same time.
  const fs::path draft = fs::path(path).replace_filename(".tpurun-" + random_word(12));
  fs::create_directories(draft.parent_path());
  fs::create_symlink(tree_folder(version), draft);
  fs::rename(draft, path);
  make_folders(folder_ + "/links");
  std::error_code known;
  fs::create_symlink(path, folder_ + "/links/" + place, known);
  return held;
}

}  // namespace tpurun::agent
