#include "launcher/checkpoint/store.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <set>
#include <system_error>

#include "launcher/protocol/fields.h"

namespace tpurun::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPieceBytes = size_t{1} << 20;
constexpr size_t kCheckpointsKept = 2;

std::string name_of(const Content& content) { return fmt::format("{:016x}-{}", content.hash, content.size); }
std::string name_of(const CheckpointId& id) { return fmt::format("{}-{}", id.generation, id.number); }

Fd create(const std::string& path) {
  Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file) throw_errno("cannot write " + path);
  return file;
}

void remove_all_but(const std::string& folder, const std::set<std::string>& kept) {
  for (const std::string& name : list_directory(folder)) {
    if (!kept.contains(name)) unlink(fmt::format("{}/{}", folder, name).c_str());
  }
}

}  // namespace

Content copy_file(const std::string& from, const std::string& to, const Progress& progress) {
  const Fd source(open(from.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!source) throw_errno("cannot read " + from);
  Fd copy = to.empty() ? Fd() : create(to);
  sync::Hasher hasher;
  std::string buffer(std::clamp<size_t>(size_of_file(source.get()), 1, kPieceBytes / 4), '\0');
  int64_t size = 0;
  for (ssize_t count = 0; (count = read(source.get(), buffer.data(), buffer.size())) != 0; size += count) {
    if (count < 0) throw_errno("cannot read " + from);
    const std::string_view bytes(buffer.data(), static_cast<size_t>(count));
    hasher.add(bytes);
    if (copy && !write_all(copy.get(), bytes)) throw_errno("cannot write " + to);
    progress();
  }
  if (copy && close(copy.release()) != 0) throw_errno("cannot write " + to);
  return {hasher.finish(), size};
}

std::string store_for(const std::string& folder) {
  const fs::path path(folder);
  return path.parent_path() / sync::kOwnFolder / "checkpoints.1" / path.filename();
}

void Store::make_folders() const {
  if (access((folder_ + "/lists").c_str(), F_OK) == 0) return;
  fs::create_directories(folder_);
  fs::permissions(folder_, fs::perms::owner_all);
  for (const char* part : {"/contents", "/drafts", "/lists"}) fs::create_directories(folder_ + part);
}

/// A symbolic link, since making one is atomic on every kind of disk.
std::string Store::identity() const {
  make_folders();
  const std::string link = folder_ + "/identity";
  if (symlink(random_word(16).c_str(), link.c_str()) != 0 && errno != EEXIST)
    throw_errno("cannot write " + link);
  return read_link(link);
}

std::string Store::new_draft() const {
  make_folders();
  return folder_ + "/drafts/" + random_word(12);
}

std::string Store::path_of(const Content& content) const { return folder_ + "/contents/" + name_of(content); }

bool Store::has(const Content& content) const {
  struct stat status{};
  return stat(path_of(content).c_str(), &status) == 0 && status.st_size == content.size;
}

void Store::publish(Fd file, const std::string& draft, const Content& content) const {
  if ((file && close(file.release()) != 0) || rename(draft.c_str(), path_of(content).c_str()) != 0)
    throw_errno("cannot write in " + folder_);
}

Content Store::add_file(const std::string& path, const Progress& progress) const {
  const std::string draft = new_draft();
  try {
    const Content content = copy_file(path, draft, progress);
    publish({}, draft, content);
    return content;
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

std::vector<Checkpoint> Store::checkpoints() const {
  std::vector<Checkpoint> found;
  for (const std::string& name : list_directory(folder_ + "/lists")) {
    try {
      const std::string bytes = read_file(folder_ + "/lists/" + name).value_or("");
      found.push_back(fields::decode<Checkpoint>(sync::decompress(bytes)));
    } catch (const ProtocolError&) {
      continue;
    }
  }
  std::ranges::sort(found, std::greater(), &Checkpoint::id);
  return found;
}

Response Store::answer(const Request& request) try {
  return std::visit([this](const auto& alternative) { return take(alternative); }, request);
} catch (const std::system_error& error) {
  return {error.what()};
}

Response Store::take(const FindLacking& request) const {
  Response response;
  std::ranges::remove_copy_if(request.contents, std::back_inserter(response.lacking),
                              [this](const Content& content) { return has(content); });
  return response;
}

Response Store::take(const ReadPiece& request) {
  if (!reading_ || request.offset == 0 || request.content != read_content_)
    reading_.reset(open(path_of(read_content_ = request.content).c_str(), O_RDONLY | O_CLOEXEC));
  if (!reading_) throw_errno("cannot read its copy");
  const int64_t left = std::max<int64_t>(request.content.size - request.offset, 0);
  Response response{.bytes = read_at(reading_.get(), static_cast<uint64_t>(request.offset),
                                     std::min(kPieceBytes, static_cast<size_t>(left)))};
  if (std::ssize(response.bytes) == left) reading_.reset();
  return response;
}

Response Store::take(const WritePiece& request) {
  if (request.offset == 0) {
    if (writing_) unlink(draft_.c_str());
    writing_ = create(draft_ = new_draft());
    hasher_.finish();
  }
  hasher_.add(request.bytes);
  std::string error =
      write_all(writing_.get(), request.bytes) ? "" : "cannot write in " + folder_ + ": " + error_text(errno);
  if (error.empty() && request.offset + std::ssize(request.bytes) < request.content.size) return {};
  if (error.empty() && hasher_.finish() != request.content.hash) error = "a copy does not match its hash";
  if (error.empty()) publish(std::move(writing_), draft_, request.content);
  writing_.reset();
  unlink(draft_.c_str());
  return {error};
}

Response Store::take(const AddCheckpoint& request) const {
  make_folders();
  const std::string lists = folder_ + "/lists";
  if (!replace_file(lists + "/" + name_of(request.checkpoint.id),
                    sync::compress(fields::encode(request.checkpoint))))
    throw_errno("cannot write in " + folder_);
  std::set<std::string> needed;
  std::set<Time> saves;  // A restore lists the same save again, under a new id.
  for (const Checkpoint& each : checkpoints()) {
    if (saves.size() == (request.is_only ? 1 : kCheckpointsKept) || !saves.insert(each.saved_at).second)
      continue;
    needed.insert(name_of(each.id));
    for (const Content& content : contents_of(each.files)) needed.insert(name_of(content));
  }
  for (const char* part : {"/lists", "/contents", "/drafts"}) remove_all_but(folder_ + part, needed);
  return {};
}

}  // namespace tpurun::checkpoint
