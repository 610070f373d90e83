#include "launcher/checkpoint/store.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>
#include <map>
#include <set>
#include <system_error>

namespace tpurun::checkpoint {
namespace {

namespace fs = std::filesystem;

std::string name_of(const CheckpointId& id) { return fmt::format("{}-{}", id.generation, id.number); }
int64_t size_in(const std::string& content) { return number_in(content.substr(content.find('-') + 1)); }

std::set<std::string> names_of(const SavedFiles& files) {
  std::set<std::string> names;
  for (const SavedFile& file : files) {
    if (file.hash) names.insert(content_of(file).name());
  }
  return names;
}

/// A log may have grown since. Its hash then tells whether it still begins as it did.
bool holds_version(const std::string& path, const SavedFile& file) {
  const struct stat status = status_of(path);
  if (!S_ISREG(status.st_mode)) return false;
  return (status.st_size == file.size && modified_at(status) == file.modified) ||
         (file.is_log && file.hash && status.st_size > file.size);
}

}  // namespace

std::string store_for(const std::string& folder) {
  const fs::path path(folder);
  return path.parent_path() / sync::kOwnFolder / "checkpoints.1" / path.filename();
}

void Store::lay_out() const {
  if (exists(folder_ + "/records")) return;
  fs::create_directories(folder_);
  fs::permissions(folder_, fs::perms::owner_all);
  for (const char* part : {"/contents", "/drafts", "/lists", "/records"})
    fs::create_directories(folder_ + part);
  flush_path(folder_);
}

/// A symbolic link, since making one is atomic on every kind of disk.
std::string Store::identity() const {
  lay_out();
  const std::string link = folder_ + "/identity";
  if (symlink(random_word(16).c_str(), link.c_str()) != 0 && errno != EEXIST)
    throw_errno("cannot write " + link);
  return read_link(link);
}

std::string Store::new_draft() const {
  lay_out();
  return folder_ + "/drafts/" + random_word(12);
}

std::string Store::locate(const SavedFile& file) const {
  if (file.hash && has(content_of(file))) return path_of(content_of(file));
  if (job_folder_.empty() || !stays_inside(file.name)) return {};
  if (std::string path = job_folder_ + "/" + file.name; holds_version(path, file)) return path;
  for (const std::string& name : list_directory(folder_ + "/aside")) {
    if (std::string path = fmt::format("{}/aside/{}/{}", folder_, name, file.name); holds_version(path, file))
      return path;
  }
  return {};
}

void Store::publish(const std::string& draft, const Content& content) const {
  if (!flush_path(draft)) throw_errno("cannot write in " + folder_);
  contents_.add(draft, content);
}

void Store::write_list(const Checkpoint& checkpoint) const {
  lay_out();
  if (!flush_path(contents_.folder) ||
      !commit_file(folder_ + "/lists/" + name_of(checkpoint.id), encode_list(checkpoint)))
    throw_errno("cannot write in " + folder_);
}

std::vector<Checkpoint> Store::checkpoints() const {
  std::vector<Checkpoint> found;
  for (const std::string& name : list_directory(folder_ + "/lists")) {
    if (auto list = decode_list(file_text(folder_ + "/lists/" + name))) found.push_back(*std::move(list));
  }
  std::ranges::sort(found, std::greater(), &Checkpoint::id);
  return found;
}

int64_t Store::droppable_bytes(const SavedFiles& spared) const {
  const std::set<std::string> needed = names_of(spared);
  int64_t bytes = 0;
  for (const std::string& name : list_directory(contents_.folder))
    bytes += needed.contains(name) ? 0 : size_in(name);
  return bytes;
}

void Store::give_way(int64_t wanted, const SavedFiles& spared) const {
  int64_t lacking = wanted - free_bytes();
  Strings names = lacking > 0 ? list_directory(contents_.folder) : Strings{};
  if (names.empty()) return;
  std::map<std::string, CheckpointId> last_needed;
  for (const Checkpoint& each : checkpoints()) {
    for (const std::string& name : names_of(each.files)) last_needed.emplace(name, each.id);
  }
  std::ranges::sort(names, {}, [&](const std::string& name) { return last_needed[name]; });
  const std::set<std::string> needed = names_of(spared);
  for (const std::string& name : names) {
    if (lacking > 0 && !needed.contains(name) && unlink((contents_.folder + "/" + name).c_str()) == 0)
      lacking -= size_in(name);
  }
}

void Store::remove_drafts() const {
  for (const std::string& name : list_directory(folder_ + "/drafts"))
    unlink((folder_ + "/drafts/" + name).c_str());
}

void Store::remove_stumps() const {
  for (const std::string& name : list_directory(folder_ + "/aside")) {
    const fs::path list = folder_ + "/aside/" + name;
    if (list.extension() != ".torn") continue;
    const std::string names = file_text(list);
    for (const std::string_view stump : split(names, '\0'))
      unlink((fs::path(list).replace_extension() / stump).c_str());
    unlink(list.c_str());
  }
}

Response Store::answer(const Request& request) try {
  return std::visit([this](const auto& alternative) { return take(alternative); }, request);
} catch (const std::system_error& error) {
  return {error.what()};
}

Response Store::take(const FindLacking& request) const {
  return {.lacking = without(request.files, [this](const SavedFile& file) { return !locate(file).empty(); })};
}

/// The older copies only go once the new one is whole. Until then it may take the room of one save.
Response Store::take(const MakeRoom& request) const {
  Response response;
  int64_t needed = 0;
  for (const SavedFile& file : with_distinct_contents(request.files)) {
    if (has(content_of(file))) continue;
    response.lacking.push_back(file);
    needed += file.size;
  }
  if (needed == 0) return response;
  SavedFiles spared = request.files;
  const std::vector<Checkpoint> lists = checkpoints();
  const auto last =
      std::ranges::find_if(lists, [](const Checkpoint& each) { return each.is_copied && each.is_trusted(); });
  if (last != lists.end()) append(spared, last->files);
  const int64_t free = free_bytes();
  const int64_t shortage =
      std::max(needed + request.save_bytes - free - droppable_bytes(spared),
               needed + (2 * request.save_bytes) - free - droppable_bytes(request.files));
  if (shortage > 0)
    return {fmt::format("the disk of {} lacks {} for a copy that leaves room for two more saves", folder_,
                        format_bytes(shortage))};
  give_way(needed + request.save_bytes, spared);
  return response;
}

Response Store::take(const ReadPiece& request) {
  if (!reading_ || request.offset == 0 || !request.file.is_same_version(read_file_))
    reading_.reset(open(locate(read_file_ = request.file).c_str(), O_RDONLY | O_CLOEXEC));
  if (!reading_) return {"it has no copy"};
  const int64_t left = std::max<int64_t>(request.file.size - request.offset, 0);
  Response response{.bytes = read_at(reading_.get(), static_cast<uint64_t>(request.offset),
                                     static_cast<size_t>(std::clamp<int64_t>(request.size, 0, left)))};
  if (std::ssize(response.bytes) == left) reading_.reset();
  return response;
}

Response Store::take(const WritePiece& request) {
  if (request.offset == 0) {
    if (writing_) unlink(draft_.c_str());
    writing_ = create_file(draft_ = new_draft());
    hasher_.finish();
  }
  hasher_.add(request.bytes);
  const auto write_error = [this] { return "cannot write in " + folder_ + ": " + error_text(errno); };
  std::string error = write_all(writing_.get(), request.bytes) ? "" : write_error();
  if (request.offset % sync::kFlushedAtOnce < std::ssize(request.bytes)) begin_flush(writing_.get());
  if (error.empty() && request.offset + std::ssize(request.bytes) < request.file.size) return {};
  if (close(writing_.release()) != 0 && error.empty()) error = write_error();
  if (error.empty() && hasher_.finish() != request.file.hash) error = "a copy does not match its hash";
  if (error.empty()) publish(draft_, content_of(request.file));
  unlink(draft_.c_str());
  return {error};
}

Response Store::take(const MirrorFile& request) const {
  if (free_bytes() < kLeastRoomBesideCopies) return {"the disk of " + folder_ + " is nearly full"};
  mkdir(folder_.c_str(), 0700);
  const auto path_of = [this](const std::string& name) { return folder_ + "/" + leaf_of(name); };
  if (!request.obsolete.empty()) unlink(path_of(request.obsolete).c_str());
  const Fd file(open(path_of(request.name).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!file || !write_at(file.get(), request.offset, request.bytes))
    throw_errno("cannot write in " + folder_);
  return {};
}

Response Store::take(const AddCheckpoint& request) const {
  const Checkpoint& added = request.checkpoint;
  write_list(added);
  const std::string lists = folder_ + "/lists/";
  std::set<std::string> needed;
  int64_t unreadable_until = 0;
  for (const std::string& name : list_directory(lists)) {
    const std::optional<Checkpoint> each = decode_list(file_text(lists + name));
    if (each && (each->id >= added.id || tpurun::has(added.kept, each->id))) {
      needed.merge(names_of(each->files));
    } else if (each || name.ends_with(".tmp")) {
      unlink((lists + name).c_str());
    } else {
      unreadable_until = std::max(unreadable_until, date_of(lists + name));
    }
  }
  for (const std::string& name : list_directory(contents_.folder)) {
    const std::string path = contents_.folder + "/" + name;
    // A list that cannot be read may need any content that is older than it.
    if (!needed.contains(name) && date_of(path) > unreadable_until) unlink(path.c_str());
  }
  remove_drafts();
  if (added.is_safe() && added.id.number > 0) remove_stumps();
  give_way(2 * added.save_bytes);
  return {};
}

}  // namespace tpurun::checkpoint
