#include "tests/savers/host.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>

namespace tpurun::savers {
namespace {

namespace fs = std::filesystem;

void set_date(int fd, int64_t date) {
  const timespec time{date / 1'000'000'000, date % 1'000'000'000};
  futimens(fd, std::array{time, time}.data());
}

}  // namespace

Contents read_contents(const std::string& folder) {
  Contents contents;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, missing)) {
    if (entry.is_regular_file())
      contents[entry.path().string().substr(folder.size() + 1)] = read_file(entry.path()).value_or("");
  }
  return contents;
}

Host::Host(const std::string& root, const std::string& name, int64_t capacity) : disk(root) {
  fs::create_directories(disk);
  folder = agent::CheckpointFolder({.path = disk + "/ckpt"}, "", name);
  folder.free_bytes = [root, capacity](const std::string&) {
    return capacity > 0 ? capacity - bytes_under(root) : INT64_MAX / 2;
  };
}

void Host::act(const Deed& deed, Time now) {
  using Kind = Deed::Kind;
  const std::string path = folder.path_of(deed.name);
  if (deed.kind == Kind::open || deed.kind == Kind::append_to) {
    fs::create_directories(fs::path(path).parent_path());
    const bool appends = deed.kind == Kind::append_to;
    open_[path] = {
        Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (appends ? O_APPEND : O_TRUNC), 0644)),
        appends ? agent::Opening::appending : agent::Opening::writing};
  }
  if (deed.kind == Kind::write) write_all(open_.at(path).first.get(), deed.text);
  if (deed.kind <= Kind::write) set_date(open_.at(path).first.get(), date_at(now));
  if (deed.kind == Kind::close) open_.erase(path);
  if (deed.kind == Kind::rename) fs::rename(path, folder.path_of(deed.text));
  if (deed.kind == Kind::remove) fs::remove_all(path);
}

std::map<std::string, agent::Opening> Host::openings() const {
  std::map<std::string, agent::Opening> found;
  for (const auto& [path, file] : open_) found[path] = file.second;
  return found;
}

void Host::cut_power(Time now, Dice& dice) {
  for (const SavedFile& file : folder.list().files) {
    if (file.modified < date_at(now - 30s) || dice.one_in(2)) continue;
    const Fd damaged(open(folder.path_of(file.name).c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
    write_all(damaged.get(), std::string(static_cast<size_t>(file.size), '\0'));
    set_date(damaged.get(), file.modified);
  }
  folder.boot += "+";
}

}  // namespace tpurun::savers
