#include "launcher/agent/checkpoints/copying.h"

namespace tpurun::agent {
namespace {

using checkpoint::Content;
using checkpoint::content_of;
using checkpoint::Progress;
using checkpoint::Store;

constexpr int64_t kLargestRead = int64_t{1} << 20, kMostRead = int64_t{8} << 20;
constexpr int kMostHandles = 128, kTriesForLog = 5;

bool is_version(int fd, const SavedFile& file) {
  struct stat status{};
  return fstat(fd, &status) == 0 && status.st_size == file.size && modified_at(status) == file.modified;
}

/// It is removed unless it is published.
class Draft : Pinned {
 public:
  Draft(const Store& store, bool is_wanted) : store_(store), path_(is_wanted ? store.new_draft() : "") {}
  ~Draft() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }
  void publish(const Content& content) const {
    if (!path_.empty() && !store_.has(content)) store_.publish(path_, content);
  }

 private:
  const Store& store_;
  std::string path_;
};

/// The regular files of both lists.
std::vector<SavedFile*> files_to_copy(FrozenFolder& frozen, const KeepSave& order) {
  std::vector<SavedFile*> files;
  for (SavedFiles* list : {&frozen.view.changes.written, &frozen.inherited}) {
    for (SavedFile& file : *list) {
      if (!order.only_looks && file.target.empty() && !is_in_any(file.name, order.skipped))
        files.push_back(&file);
    }
  }
  return files;
}

}  // namespace

const SavedFile* Copier::find_known(const SavedFile& file, int64_t serial) const {
  const auto known = known_.find(file.name);
  const bool is_same =
      known != known_.end() && known->second.serial == serial && known->second.file.is_same_version(file);
  return is_same ? &known->second.file : nullptr;
}

std::optional<FrozenFolder> Copier::freeze(SaveWatch& watch, const JobNews& news,
                                           const KeepSave& order) const {
  watch.expect_saves_of(order.save_bytes);
  FrozenFolder frozen{watch.view(news)};
  frozen.inherited = watch.inherited();
  if (watch.has_changed() || watch.has_open_save()) return std::nullopt;
  int64_t read = 0;
  int handles = 0;
  for (SavedFile* file : files_to_copy(frozen, order)) {
    FrozenFolder::File& held = frozen.files[file->name] = {watch.serial_of(file->name)};
    if (file->is_log && file->generation == frozen.view.generation) continue;
    if (const SavedFile* known = find_known(*file, held.serial)) file->hash = known->hash;
    const bool is_small = file->size <= kLargestRead && read + file->size <= kMostRead;
    if (file->hash || (!is_small && ++handles > kMostHandles)) continue;
    Fd handle = open_to_read(folder_.path_of(file->name));
    if (is_small) held.bytes = read_at(handle.get(), 0, static_cast<size_t>(file->size));
    if (!is_version(handle.get(), *file)) return std::nullopt;
    if (is_small) read += file->size;
    if (!is_small) held.handle = std::make_shared<Fd>(std::move(handle));
  }
  return watch.has_changed() ? std::nullopt : std::optional(std::move(frozen));
}

/// Returns whether it was the same before and after.
bool Copier::read_saved(SavedFile& file, const FrozenFolder::File& frozen, bool stores,
                        const Progress& progress) const {
  const Store store = folder_.store();
  if (file.hash && (!stores || store.has(content_of(file)))) return true;
  const Draft draft(store, stores);
  if (frozen.bytes) {
    file.hash = sync::hash_of(*frozen.bytes);
    if (stores && !replace_file(draft.path(), *frozen.bytes, 0600))
      throw_errno("cannot write in " + store.folder());
  } else {
    const auto handle =
        frozen.handle ? frozen.handle : std::make_shared<Fd>(open_to_read(folder_.path_of(file.name)));
    if (!is_version(handle->get(), file)) return false;
    file.hash = checkpoint::copy_file(handle->get(), file.size, draft.path(), progress).hash;
    if (!is_version(handle->get(), file)) return false;
  }
  draft.publish(content_of(file));
  return true;
}

/// A copy is good if a second reading gives the same, as it does if the file has only grown.
bool Copier::read_log(SavedFile& file, bool stores, const Progress& progress) const {
  const Store store = folder_.store();
  const Fd handle = open_to_read(folder_.path_of(file.name));
  for (int tries = 0; handle && tries < kTriesForLog; ++tries) {
    struct stat status{};
    if (tries > 0 && fstat(handle.get(), &status) == 0) {
      file.size = status.st_size;
      file.modified = modified_at(status);
    }
    const Draft draft(store, stores);
    const Content content = checkpoint::copy_file(handle.get(), file.size, draft.path(), progress);
    if (content.size != file.size || checkpoint::copy_file(handle.get(), file.size, "", progress) != content)
      continue;
    file.hash = content.hash;
    draft.publish(content);
    return true;
  }
  return false;
}

CheckpointDone Copier::keep(FrozenFolder frozen, const KeepSave& order, const CallStore& call_store,
                            const Progress& progress) {
  Store store = folder_.store();
  std::vector<SavedFile*> files = files_to_copy(frozen, order);
  // A log should match the save, so it goes first.
  std::ranges::stable_partition(files, &SavedFile::is_log);
  checkpoint::MakeRoom wish{.save_bytes = order.save_bytes};
  for (const SavedFile* file : files) {
    SavedFile& sized = wish.files.emplace_back(*file);
    if (!sized.hash) sized.hash = wish.files.size();  // Only its size counts so far.
  }
  CheckpointDone done{.trouble = store.answer(wish).error};
  done.is_stored = done.trouble.empty();
  wish.files.clear();
  std::map<std::string, Known> known;
  for (SavedFile* file : files) {
    const FrozenFolder::File& held = frozen.files[file->name];
    if (!file->is_log || file->generation != frozen.view.generation) {
      if (!read_saved(*file, held, done.is_stored, progress)) return {.how = CheckpointDone::How::changed};
    } else if (!read_log(*file, done.is_stored, progress)) {
      // It holds no save back. Its last good copy stands in for it, if it has one.
      if (const auto last = known_.find(file->name); last != known_.end()) *file = last->second.file;
    }
    if (!done.is_stored) flush_path(folder_.path_of(file->name));
    if (!file->hash) continue;
    known[file->name] = known_[file->name] = {held.serial, *file};
    wish.files.push_back(*file);
  }
  known_ = std::move(known);
  for (const StoreAddress& target : wish.files.empty() ? std::vector<StoreAddress>{} : order.targets) {
    if (std::ssize(done.holders) == order.copies) break;
    const std::optional<std::string> trouble = copy_lacking(store.call(), call_store(target), wish);
    if (!trouble) done.holders.push_back(target.host);
    if (trouble) done.trouble = *trouble;
  }
  done.view = std::move(frozen.view);
  done.inherited = std::move(frozen.inherited);
  return done;
}

}  // namespace tpurun::agent
