#include "launcher/sync/source_tree.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <filesystem>
#include <map>
#include <unordered_set>

#include "base/interruption.h"
#include "launcher/protocol/fields.h"
#include "launcher/record/run_directory.h"

namespace tpurun::sync {
namespace {

namespace fs = std::filesystem;

constexpr Duration kLockTimeout = 1min;

std::string contents_folder() { return state_folder() + "/snapshots/contents"; }
std::string trees_folder() { return state_folder() + "/snapshots/trees"; }

/// Runs share the lock while they store, and whoever removes takes it alone. Empty if the time runs out.
Fd lock_store(int kind) {
  const std::string folder = state_folder() + "/snapshots";
  make_folders(state_folder());
  for (const std::string& each : {folder, contents_folder(), trees_folder()}) mkdir(each.c_str(), 0700);
  Fd lock(open((folder + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const Time end = monotonic_now() + kLockTimeout;
  for (; lock && flock(lock.get(), kind | LOCK_NB) != 0 && errno == EWOULDBLOCK; pause_for(20ms)) {
    if (monotonic_now() > end) return {};
  }
  return lock;
}

std::vector<Entry*> find_unstored(Listing& listing) {
  const ContentStore contents{contents_folder()};
  std::vector<Entry*> unstored;
  for (Entry& entry : listing) {
    if (S_ISREG(entry.mode) && !contents.has(content_of(entry))) unstored.push_back(&entry);
  }
  return unstored;
}

/// The file may have changed since it was listed, so the entry then describes what was copied.
void copy_into_store(const std::string& path, Entry& entry, const std::string& contents,
                     const std::string& draft) {
  const Fd source = open_to_read(path);
  if (!source) throw_errno("cannot read " + path);
  const Content content = copy_file(source.get(), static_cast<int64_t>(size_of_file(source.get())), draft,
                                    [] { pause_for(0ms); });
  entry.size = content.size;
  entry.hash = content.hash;
  ContentStore{contents}.add(draft, content);
}

/// A folder's date moves whenever an output is fetched into it, which makes no new snapshot.
std::string id_of(Listing listing) {
  for (Entry& entry : listing) entry.modified = S_ISDIR(entry.mode) ? 0 : entry.modified;
  return fmt::format("{:016x}", hash_of(fields::encode(listing)));
}

std::optional<Listing> read_listing(const std::string& id) try {
  return fields::decode<Listing>(decompress(file_text(trees_folder() + "/" + id)));
} catch (const ProtocolError&) {
  return std::nullopt;
}

/// As a walk finds them: each folder is followed at once by what is in it.
std::string place_in_walk(const Entry& entry) { return replace_all(entry.path, "/", std::string(1, '\0')); }

}  // namespace

std::string store_snapshot(SourceTree& tree, const std::string& run_directory) {
  const std::string contents = contents_folder();
  const Fd lock = lock_store(LOCK_SH);
  if (!lock) throw_errno("cannot write in " + contents);
  const std::vector<Entry*> unstored = find_unstored(tree.listing);
  uintmax_t bytes = 0;
  for (const Entry* entry : unstored) bytes += static_cast<uintmax_t>(entry->size);
  if (bytes > 0 && bytes > fs::space(contents).available / 2)
    throw std::system_error(ENOSPC, std::generic_category(),
                            "it would take over half of the free space in " + contents);
  const std::string draft = contents + "/draft." + random_word(8);
  try {
    for (Entry* entry : unstored) copy_into_store(tree.folder + "/" + entry->path, *entry, contents, draft);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }

  std::string id = id_of(tree.listing);
  const std::string path = trees_folder() + "/" + id;
  if (struct stat stored{}; (stat(path.c_str(), &stored) != 0 || stored.st_size == 0) &&
                            !replace_file(path, compress(fields::encode(tree.listing))))
    throw_errno("cannot write in " + trees_folder());
  const std::string needs = run_directory + run_file::kSnapshots;
  if (const std::string ids = file_text(needs); !contains(ids, id) && !replace_file(needs, ids + id + "\n"))
    throw_errno("cannot write in " + run_directory);
  tree.store = contents;
  return id;
}

std::optional<SourceTree> load_snapshot(const std::string& id, const std::string& folder) {
  std::optional<Listing> listing = read_listing(id);
  if (!listing || !find_unstored(*listing).empty()) return std::nullopt;
  return SourceTree{.folder = folder, .listing = std::move(*listing), .store = contents_folder()};
}

void remove_unused_snapshots(const std::function<Strings()>& list_run_directories) {
  const Fd lock = lock_store(LOCK_EX);
  if (!lock) return;
  std::unordered_set<std::string> needed;
  for (const std::string& directory : list_run_directories()) {
    const std::string ids = file_text(directory + run_file::kSnapshots);
    for (const std::string_view id : words(ids)) {
      if (!needed.emplace(id).second) continue;
      for (const Entry& entry : read_listing(std::string(id)).value_or(Listing{}))
        needed.insert(content_of(entry).name());
    }
  }
  for (const fs::path folder : {trees_folder(), contents_folder()}) {
    for (const std::string& name : list_directory(folder)) {
      if (!needed.contains(name)) unlink((folder / name).c_str());
    }
  }
}

Listing with_changes(const Listing& base, const Listing& before, const Listing& after) {
  std::map<std::string, Entry> result;
  std::map<std::string, Entry> earlier;
  for (const Entry& entry : base) result[place_in_walk(entry)] = entry;
  for (const Entry& entry : before) earlier[place_in_walk(entry)] = entry;
  for (const Entry& entry : after) {
    const auto old = earlier.extract(place_in_walk(entry));
    if (old.empty() || old.mapped() != entry) result[place_in_walk(entry)] = entry;
  }
  for (const auto& removed : earlier) result.erase(removed.first);
  Listing listing;
  for (auto& [place, entry] : result) {
    // A file may have taken the place of a folder.
    const bool is_orphan = !listing.empty() && !S_ISDIR(listing.back().mode) &&
                           entry.path.starts_with(listing.back().path + "/");
    if (!is_orphan) listing.push_back(std::move(entry));
  }
  return listing;
}

}  // namespace tpurun::sync
