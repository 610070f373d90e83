#include "launcher/checkpoint/compile_cache.h"

#include <fcntl.h>

#include <filesystem>
#include <map>

#include "base/owner_lock.h"

namespace tpurun::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockSuffix = ".lock";

/// For all jobs together, and so for any one.
int64_t bound_at(const std::string& folder, int64_t used) {
  return std::min(int64_t{4} << 30, (free_bytes_at(folder) + used) / 10);
}

SavedFiles list_under(const std::string& root) {
  SavedFiles files;
  std::error_code error;
  for (fs::recursive_directory_iterator each(root, error); !error && each != fs::end(each);
       each.increment(error)) {
    const std::string name = each->path().string().substr(root.size() + 1);
    const struct stat status = status_of(each->path());
    const bool is_passing = name.ends_with("lock") || name.ends_with(".lockfile") || name.ends_with(".tmp") ||
                            contains(name, "tmp.pid_");
    if (S_ISREG(status.st_mode) && !is_passing)
      files.push_back({name, status.st_mode, status.st_size, modified_at(status)});
  }
  std::ranges::sort(files, {}, &SavedFile::name);
  return files;
}

/// At once for its readers, though the removal may take long or be cut short.
void discard(const std::string& folder) {
  const std::string trash = folder + ".trash";
  remove_tree(trash);
  if (rename(folder.c_str(), trash.c_str()) == 0) remove_tree(trash);
}

}  // namespace

uint64_t digest_of(const SavedFiles& files) {
  uint64_t digest = 0;

  for (const SavedFile& file : files)
    digest +=
        sync::hash_of(file.name + "/" + std::to_string(file.size) + "/" + std::to_string(file.modified));
  return digest;
}

Fd CompileCache::hold() const {
  mkdir(fs::path(folder_).parent_path().c_str(), 0700);
  Fd lock = hold_file(folder_ + kLockSuffix);
  futimens(lock.get(), nullptr);
  return lock;
}

void CompileCache::keep_bound() const {
  const int64_t bytes = bytes_under(folder_);
  if (bytes > bound_at(folder_, bytes) && !is_held(folder_ + kLockSuffix)) discard(folder_);
}

SavedFiles CompileCache::list() const { return list_under(files()); }

uint64_t CompileCache::settle() const {
  const std::string incoming = folder_ + "/incoming/";
  for (const SavedFile& file : list_under(folder_ + "/incoming")) {
    if (!exists(files() + "/" + file.name)) move_path(incoming + file.name, files() + "/" + file.name);
  }
  remove_tree(incoming);
  for (const std::string& draft : expand_glob(folder_ + "/draft.*")) {
    if (std::chrono::nanoseconds(file_clock_now() - date_of(draft)) > 1h) unlink(draft.c_str());
  }
  return digest_of(list());
}

bool CompileCache::has_neighbours() const {
  const Strings names = list_directory(fs::path(folder_).parent_path());
  return any_of(names, [this](const std::string& name) { return !name.starts_with(leaf_of(folder_)); });
}

int64_t CompileCache::prune_neighbours() const {
  const fs::path parent = fs::path(folder_).parent_path();
  std::multimap<int64_t, std::pair<std::string, int64_t>> unused;  // By their dates, with their sizes.
  int64_t total = 0;
  for (const std::string& name : list_directory(parent)) {
    const std::string path = parent / name;
    if (name.ends_with(".trash")) remove_tree(path);
    if (!name.ends_with(kLockSuffix)) continue;
    const std::string folder = path.substr(0, path.rfind('.'));
    const int64_t bytes = bytes_under(folder);
    total += bytes;
    if (!is_held(path)) unused.emplace(date_of(path), std::pair(folder, bytes));
  }
  const int64_t bound = bound_at(parent, total);
  for (const auto& [folder, bytes] : values_of(unused)) {
    if ((total <= bound && bytes > 0) || is_held(folder + kLockSuffix)) continue;
    discard(folder);
    unlink((folder + kLockSuffix).c_str());
    total -= bytes;
  }
  return total;
}

Response CompileCache::find_lacking(const SavedFiles& files) const {
  const auto is_here = [this](const SavedFile& file) {
    const struct stat own = status_of(this->files() + "/" + file.name);
    if (taking_ == Taking::all)
      return digest_of({file}) == digest_of({{file.name, 0, own.st_size, modified_at(own)}});
    return own.st_mode != 0 || (taking_ == Taking::for_later && exists(folder_ + "/incoming/" + file.name));
  };
  Response response{.lacking = without(files, is_here)};
  int64_t bytes = 0;
  for (const SavedFile& file : response.lacking) bytes += file.size;
  if (bytes > bound_at(folder_, 0))
    return {"the disk of " + folder_ + " has too little room for " + format_bytes(bytes)};
  return response;
}

Response CompileCache::write(const WritePiece& piece) {
  const SavedFile& file = piece.file;
  if (piece.offset == 0) make_folders(folder_);
  Fd draft(open(draft_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (piece.offset == 0 ? O_TRUNC : 0),
                (file.mode & 0700U) | 0600U));
  bool has_worked = draft && write_at(draft.get(), static_cast<uint64_t>(piece.offset), piece.bytes) &&
                    close(draft.release()) == 0;
  if (has_worked && piece.offset + std::ssize(piece.bytes) == file.size) {
    const fs::path path =
        fs::path(taking_ == Taking::for_later ? folder_ + "/incoming" : files()) / file.name;
    make_folders(path.parent_path());
    has_worked = stays_inside(file.name) && set_date(draft_, file.modified) &&
                 rename(draft_.c_str(), path.c_str()) == 0;
  }
  if (has_worked) return {};
  const std::string reason = error_text(errno);
  unlink(draft_.c_str());
  return {"cannot write in " + folder_ + ": " + reason};
}

Response CompileCache::answer(const Request& request) {
  if (std::holds_alternative<ListCheckpoints>(request)) return {.checkpoints = {{.files = list()}}};
  if (const auto* wish = std::get_if<MakeRoom>(&request)) return find_lacking(wish->files);
  if (const auto* piece = std::get_if<WritePiece>(&request)) return write(*piece);
  return std::holds_alternative<ReadPiece>(request) ? reader_->answer(request)
                                                    : Response{"that is no request for a compile cache"};
}

Call CompileCache::call() {
  return [this](Request request) -> Pending {
    return [this, asked = std::move(request)] { return answer(asked); };
  };
}

std::string CompileCache::take_from(const Call& other) {
  const Response listed = other(ListCheckpoints{})();
  return listed.checkpoints.empty() ? listed.error
                                    : copy_lacking(other, call(), {listed.checkpoints[0].files}).value_or("");
}

std::string CompileCache::send_to(const Call& other, const SavedFiles& files) {
  return copy_lacking(call(), other, {files}).value_or("");
}

}  // namespace tpurun::checkpoint
