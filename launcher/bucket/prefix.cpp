#include "launcher/bucket/prefix.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "base/parallel.h"
#include "launcher/supervisor/checkpoints/choosing.h"

namespace tpurun::bucket {
namespace {

namespace fs = std::filesystem;
using checkpoint::content_of;

constexpr const char* kRoot = "tpurun.1";
constexpr const char* kAside = "tpurun.1/aside/";
constexpr const char* kContents = "tpurun.1/contents/";
constexpr const char* kLists = "tpurun.1/lists/";

std::string object_of(const SavedFile& file) { return kContents + content_of(file).name(); }
std::string name_of(const CheckpointId& id) { return fmt::format("{}-{}", id.generation, id.number); }

/// tpurun deletes no object whose name it could not have made.
bool is_own_name(const std::string& name) {
  const Strings parts = strings_of(split(leaf_of(name), '-'));
  return parts.size() == 2 && parse_integer(parts[1]) &&
         parts[0].find_first_not_of("0123456789abcdef") == std::string::npos;
}

struct Lists {
  std::vector<Checkpoint> readable;  ///< The newest first.
  bool has_unreadable = false;
};

Lists read_lists(Bucket& bucket, const std::vector<Object>& objects, const char* folder) {
  Lists lists;
  for (const Object& object : objects) {
    if (!object.name.starts_with(folder) || !is_own_name(object.name)) continue;
    std::optional<Checkpoint> list;
    try {
      list = checkpoint::decode_list(bucket.read(object.name));
    } catch (const Error& error) {
      if (error.is != Error::Is::no_object) throw;  // Otherwise a newer one has just displaced it.
    }
    list ? lists.readable.push_back(*std::move(list)) : void(lists.has_unreadable = true);
  }
  std::ranges::sort(lists.readable, std::greater(), &Checkpoint::id);
  return lists;
}

/// Gives their size.
int64_t remove_unneeded(Bucket& bucket, const std::vector<Object>& objects,
                        const std::vector<Checkpoint>& kept) {
  std::set<std::string> needed;
  for (const Checkpoint& each : kept) {
    for (const SavedFile& file : each.files) needed.insert(object_of(file));
  }
  const std::vector<Object> unneeded = without(objects, [&](const Object& object) {
    return !object.name.starts_with(kContents) || !is_own_name(object.name) || needed.contains(object.name);
  });
  for_each_at_once(unneeded.size(), kAtOnce, [&](size_t i) { bucket.remove(unneeded[i].name); });
  int64_t bytes = 0;
  for (const Object& object : unneeded) bytes += object.size;
  return bytes;
}

void require_contents(const std::vector<Object>& objects, const Checkpoint& checkpoint) {
  for (const SavedFile& file : checkpoint::with_distinct_contents(checkpoint.files)) {
    const auto found = std::ranges::lower_bound(objects, object_of(file), {}, &Object::name);
    if (found == objects.end() || found->name != object_of(file) || found->size != file.size)
      throw Error(Problem::checkpoint_lost, "the copy of " + file.name + " has gone from there");
  }
}

/// Returns whether it has come, and matches its hash.
bool download_content(Bucket& bucket, const SavedFile& file, const std::string& path) try {
  bucket.download(object_of(file), sync::create_file(path).get(), false);
  return sync::hash_file(path) == file.hash;
} catch (const Error& error) {
  if (error.is != Error::Is::no_object) throw;
  return false;
}

}  // namespace

std::vector<Checkpoint> read_checkpoints(Bucket& bucket) {
  return read_lists(bucket, bucket.list(std::string(kRoot) + "/lists"), kLists).readable;
}

std::vector<Fd> pin_contents(const checkpoint::Store& store, const SavedFiles& files) {
  std::vector<Fd> handles(files.size());
  for (size_t i = 0; i < std::min(files.size(), static_cast<size_t>(sysconf(_SC_OPEN_MAX) / 4)); ++i)
    handles[i] = open_to_read(store.locate(files[i]));
  return handles;
}

void upload_contents(Bucket& bucket, const checkpoint::Store& store, const SavedFiles& files,
                     std::vector<Fd> pinned) {
  for_each_at_once(files.size(), kAtOnce, [&](size_t i) {
    const Fd handle = pinned[i] ? std::move(pinned[i]) : open_to_read(store.locate(files[i]));
    struct stat before{};
    if (fstat(handle.get(), &before) != 0) throw Error(Problem::system, "it no longer has " + files[i].name);
    // An earlier try may have got this far.
    if (!is_made_from(bucket.find(object_of(files[i])), files[i].size, modified_at(before)))
      bucket.upload(handle.get(), object_of(files[i]));
    // Where the store has had no room, this is the job's own file.
    struct stat after{};
    if (fstat(handle.get(), &after) != 0 || after.st_size != files[i].size ||
        modified_at(after) != modified_at(before))
      throw Error(Problem::system, files[i].name + " has changed during its upload");
  });
}

void download_contents(Bucket& bucket, const checkpoint::Store& store, const SavedFiles& files) {
  for_each_at_once(files.size(), kAtOnce, [&](size_t i) {
    const std::string draft = store.new_draft();
    const AtScopeEnd remove_draft([&] { unlink(draft.c_str()); });
    // It need not be flushed, since the bucket has it.
    if (download_content(bucket, files[i], draft) &&
        rename(draft.c_str(), store.path_of(content_of(files[i])).c_str()) != 0)
      throw_errno("cannot write in " + store.folder());
  });
}

std::vector<Checkpoint> commit(Bucket& bucket, Lease& lease, int attempt, Checkpoint checkpoint) {
  std::vector<Object> objects = bucket.list(kRoot);
  Lists lists = read_lists(bucket, objects, kLists);
  if (!lists.readable.empty() && lists.readable[0].id > checkpoint.id)
    throw Error(Problem::bucket_in_use, lists.readable[0].run_id + " has put a newer checkpoint there");
  if (!lease.is_latest_in(objects)) {
    lease.take(bucket, attempt);
    objects = bucket.list(kRoot);
    lists = read_lists(bucket, objects, kLists);
  }
  require_contents(objects, checkpoint);
  checkpoint.is_copied = true;
  checkpoint.kept.clear();
  const auto is_of_other_lineage = [&](const Checkpoint& each) { return each.lineage != checkpoint.lineage; };
  std::vector<Checkpoint> kept =
      supervision::worth_keeping(checkpoint, without(lists.readable, is_of_other_lineage));
  kept.insert(kept.begin(), checkpoint);
  Lists aside = read_lists(bucket, objects, kAside);
  if (const Checkpoint* ended = find_first(lists.readable, is_of_other_lineage);
      ended != nullptr && ended->has_save()) {
    bucket.write(kAside + name_of(ended->id), checkpoint::encode_list(*ended));
    aside.readable.push_back(*ended);
  }
  bucket.write(kLists + name_of(checkpoint.id), checkpoint::encode_list(checkpoint));

  // Whoever has taken over since may be reading an older list. Whoever does so later finds this one.
  if (!lease.is_latest_in(bucket.list(std::string(kRoot) + "/leases"))) return kept;
  for (const Checkpoint& each : lists.readable) {
    if (!has(kept, each.id, &Checkpoint::id)) bucket.remove(kLists + name_of(each.id));
  }
  append(aside.readable, kept);
  // A list that cannot be read may need any content.
  if (!lists.has_unreadable && !aside.has_unreadable) remove_unneeded(bucket, objects, aside.readable);
  if (lists.readable.empty() || lists.readable[0].id.generation != checkpoint.id.generation)
    bucket.remove_old_parts(std::string(kRoot) + "/contents");
  return kept;
}

void download_folder(Bucket& bucket, const Checkpoint& checkpoint, const std::string& folder) {
  const fs::path draft = fs::path(folder).parent_path() / (".tpurun-" + random_word(12));
  const AtScopeEnd remove_draft([&] { remove_tree(draft); });
  const auto is_outside = [](const SavedFile& each) {
    return !each.name.empty() && !stays_inside(each.name);
  };
  const SavedFiles files = without(files_for(checkpoint, 0), is_outside);
  const SavedFiles folders = without(checkpoint.folders, is_outside);
  fs::create_directories(draft);
  for (const SavedFile& each : folders) fs::create_directories(draft / each.name);
  for (const SavedFile& file : files) fs::create_directories((draft / file.name).parent_path());
  for_each_at_once(files.size(), kAtOnce, [&](size_t i) {
    const std::string path = draft / files[i].name;
    if (!files[i].target.empty()) return;
    if (!download_content(bucket, files[i], path))
      throw Error(Problem::checkpoint_lost, files[i].name + " is missing or damaged");
    chmod(path.c_str(), files[i].mode & 0777U);
    set_date(path, files[i].modified);
  });
  // Links come last, so that nothing is written through them.
  for (const SavedFile& file : files) {
    if (!file.target.empty()) fs::create_symlink(file.target, draft / file.name);
  }
  fs::rename(draft, folder);
}

int64_t remove_aside(Bucket& bucket) {
  if (bucket.list(std::string(kRoot) + "/aside").empty()) return 0;
  Lease lease("clean-" + random_word(4), kNever);
  lease.take(bucket, 0);
  const std::vector<Object> objects = bucket.list(kRoot);
  const Lists lists = read_lists(bucket, objects, kLists);
  for (const Object& object : objects) {
    if (object.name.starts_with(kAside) && is_own_name(object.name)) bucket.remove(object.name);
  }
  const int64_t bytes = lists.has_unreadable ? 0 : remove_unneeded(bucket, objects, lists.readable);
  lease.release(bucket);
  return bytes;
}

}  // namespace tpurun::bucket
