#include "launcher/agent/watch/open_files.h"

#include <deque>
#include <filesystem>

#include "launcher/sync/listing.h"

namespace tpurun::agent {
namespace {

namespace fs = std::filesystem;

/// An absolute target inside the work folder would lead nowhere on another machine.
std::string portable_target(const std::string& name, const std::string& path, const std::string& root_name,
                            const std::string& root) {
  std::string target = read_link(path);
  if (!target.starts_with('/')) return target;
  const std::string real = real_path(target);
  const std::string folder = real_path(".");
  fs::path inside;
  if (real.starts_with(folder + "/")) inside = real.substr(folder.size() + 1);
  if (real.starts_with(root + "/")) inside = root_name + real.substr(root.size());
  return inside.empty() ? target : inside.lexically_relative(fs::path(name).parent_path()).string();
}

}  // namespace

std::string real_path(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  return error ? path : real.string();
}

void walk(const Strings& roots, const std::function<bool(const std::string&, const Strings&)>& enter,
          const std::function<void(const std::string& path, const struct stat&)>& visit) {
  for (std::deque<std::string> queue(roots.begin(), roots.end()); !queue.empty(); queue.pop_front()) {
    const std::string& path = queue.front();
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) continue;
    if (!S_ISDIR(status.st_mode)) visit(path, status);
    const Strings names = S_ISDIR(status.st_mode) ? list_directory(path) : Strings{};
    if (names.empty() || !enter(path, names)) continue;
    for (const std::string& name : names) queue.push_back(std::string(path).append("/").append(name));
  }
}

void find_files(const std::string& pattern, const std::function<void(WrittenFile)>& visit) {
  if (const size_t stars = ("/" + pattern).find("/**/"); stars != std::string::npos) {
    return find_files(stars == 0 ? "." : pattern.substr(0, stars - 1), [&](WrittenFile file) {
      if (is_named_by(pattern, file.name)) visit(std::move(file));
    });
  }
  Strings names = expand_glob(pattern);
  // Brackets may be meant as they stand.
  if (!has(names, pattern)) names.push_back(pattern);
  const auto enter = [](const std::string& path, const Strings&) {
    return fs::path(path).filename() != sync::kOwnFolder;
  };
  for (const std::string& name : names) {
    const fs::path given = fs::path(".") / name;
    const bool is_spelt_out = given.filename() == fs::path(pattern).filename();
    const std::string root =
        is_spelt_out ? real_path(name) : real_path(given.parent_path()) + "/" + given.filename().string();
    walk({root}, enter, [&](const std::string& path, const struct stat& status) {
      const bool is_link = S_ISLNK(status.st_mode) && (path != root || !is_spelt_out);
      if (!is_link && !S_ISREG(status.st_mode)) return;
      WrittenFile file{0,
                       (name + path.substr(root.size())).substr(name == "." ? 2 : 0),
                       path,
                       status.st_size,
                       modified_at(status),
                       status.st_ino,
                       status.st_mode};
      if (is_link) file.target = portable_target(file.name, path, name, root);
      visit(std::move(file));
    });
  }
}

}  // namespace tpurun::agent
