#include "launcher/sync/source_tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <tuple>
#include <unordered_map>

#include <unistd.h>
#include <ranges>
#include "base/file.h"
#include "base/interruption.h"
#include "launcher/protocol/fields.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/ignore_rules.h"

namespace tpurun::sync {
namespace {

[[noreturn]] void throw_unreadable(const std::string& path) {
  const int error_number = errno;
  throw SourceError(error_number, "cannot read " + path);
}

namespace fs = std::filesystem;

/// Hashes by what stat says of a file, so that an unchanged one is not read again.
class HashCache {
 public:
  explicit HashCache(const std::string& folder)
      : path_(fmt::format("{}/hashes/{:016x}", state_folder(), hash_of(folder))) {
    try {
      for (const auto& [stamp, hash] : fields::decode<std::vector<Known>>(read_file(path_).value_or("")))
        known_[stamp] = hash;
    } catch (const ProtocolError&) {
      known_.clear();
    }
  }

  uint64_t hash(const std::string& path, const struct stat& status) {
    const std::array<int64_t, 5> facts{static_cast<int64_t>(status.st_ino), status.st_size,
                                       modified_at(status), status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    const uint64_t stamp = hash_of({reinterpret_cast<const char*>(facts.data()), sizeof facts});
    const auto found = known_.find(stamp);
    const std::optional<uint64_t> hash = found != known_.end() ? found->second : hash_file(path);
    if (!hash) throw_unreadable(path);
    // One that has just changed may change again within the same tick of its clock.
    if (status.st_ctim.tv_sec < std::time(nullptr) - 2) {
      seen_.push_back({stamp, *hash});
      has_news_ = has_news_ || found == known_.end();
    }
    return *hash;
  }

  void save() const {
    std::error_code ignored;
    fs::create_directories(fs::path(path_).parent_path(), ignored);
    if (has_news_) replace_file(path_, fields::encode(seen_));
  }

 private:
  struct Known {
    uint64_t stamp = 0, hash = 0;
  };

  std::string path_;
  std::unordered_map<uint64_t, uint64_t> known_;
  std::vector<Known> seen_;
  bool has_news_ = false;
};

IgnoreRules rules_of(Strings patterns) {
  for (std::string& pattern : patterns) pattern.erase(0, pattern.starts_with("./") ? 1 : 0);
  return IgnoreRules(join(patterns, "\n"));
}

class Walk {
 public:
  explicit Walk(const Plan& plan)
      : plan_(plan),
        tree_{plan.sync.from},
        cache_(tree_.folder),
        include_(rules_of(plan.sync.include)),
        exclude_(rules_of(plan.sync.exclude)) {}

  SourceTree run() {
    stat(state_folder().c_str(), &state_);
    inherit_rules();
    visit_folder("", Standing::plain);
    cache_.save();
    return std::move(tree_);
  }

 private:
  enum class Standing : uint8_t { plain, included, skipped };

  void read_rules(const std::string& file) {
    if (const auto text = read_file(file)) gitignores_.emplace_back(parts_.size(), IgnoreRules(*text));
  }

  /// From the folders above, as far as the repository goes.
  void inherit_rules() {
    const fs::path folder = fs::canonical(tree_.folder);
    fs::path top = folder;
    std::error_code ignored;
    while (!fs::exists(top / ".git", ignored) && top.has_relative_path()) top = top.parent_path();
    if (!fs::exists(top / ".git", ignored)) return;
    read_rules(top / ".git/info/exclude");
    for (const fs::path& name : top == folder ? fs::path() : folder.lexically_relative(top)) {
      read_rules(top / ".gitignore");
      parts_.push_back(name);
      top /= name;
    }
    depth_of_root_ = parts_.size();
  }

  Standing judge(Standing parent, bool is_folder) const {
    const PathParts own = PathParts(parts_).subspan(depth_of_root_);
    if (include_.match(own, is_folder) == true) return Standing::included;
    if (exclude_.match(own, is_folder) == true) return Standing::skipped;
    if (parent != Standing::plain) return parent;
    for (const auto& [depth, rules] : gitignores_ | std::views::reverse) {
      if (const auto ignored = rules.match(PathParts(parts_).subspan(depth), is_folder))
        return *ignored ? Standing::skipped : parent;
    }
    return parent;
  }

  void visit_folder(const std::string& prefix, Standing standing) {
    const std::string folder = tree_.folder + "/" + prefix;
    errno = 0;
    Strings names = list_directory(folder);
    if (names.empty() && errno != 0 && standing != Standing::skipped) throw_unreadable(folder);
    std::ranges::sort(names);
    const size_t inherited = gitignores_.size();
    if (std::ranges::binary_search(names, ".gitignore")) read_rules(folder + ".gitignore");
    for (const std::string& name : names) {
      if (noted_stop_signal() != 0) throw Interrupted();
      parts_.push_back(name);
      if (name != ".git" && name != kOwnFolder) visit(prefix + name, standing);
      parts_.pop_back();
    }
    gitignores_.erase(gitignores_.begin() + static_cast<ptrdiff_t>(inherited), gitignores_.end());
  }

  /// Its state, a run directory, or the copy itself on a shared disk.
  bool is_tpuruns(const std::string& folder, const struct stat& status) const {
    return (status.st_ino == state_.st_ino && status.st_dev == state_.st_dev) ||
           access((folder + run_file::kOutputIndex).c_str(), F_OK) == 0 ||
           access((folder + "/" + kOwnFolder).c_str(), F_OK) == 0;
  }

  void visit(const std::string& path, Standing parent) {
    const std::string full = tree_.folder + "/" + path;
    struct stat status{};
    if (lstat(full.c_str(), &status) != 0) return;
    const bool is_folder = S_ISDIR(status.st_mode);
    const bool is_output = std::ranges::any_of(
        plan_.outputs, [&](const DeclaredOutput& output) { return is_named_by(output.pattern, path); });
    if (is_output || (is_folder && is_tpuruns(full, status)) ||
        (!is_folder && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)))
      return;
    const Standing standing = judge(parent, is_folder);
    if (standing == Standing::skipped) {
      if (parent != Standing::skipped) tree_.skipped.push_back(path);
      if (is_folder && include_.may_match_inside(PathParts(parts_).subspan(depth_of_root_)))
        visit_folder(path + "/", standing);
      return;
    }
    Entry entry{path, status.st_mode & (S_IFMT | 0777U), 0, modified_at(status)};
    if (S_ISLNK(status.st_mode)) entry.target = read_link(full);
    if (S_ISREG(status.st_mode))
      std::tie(entry.size, entry.hash) = std::pair(status.st_size, cache_.hash(full, status));
    tree_.listing.push_back(std::move(entry));
    if (is_folder) visit_folder(path + "/", standing);
  }

  const Plan& plan_;
  SourceTree tree_;
  HashCache cache_;
  IgnoreRules include_, exclude_;
  struct stat state_{};
  Strings parts_;  ///< Of the current path, from the top of the repository.
  size_t depth_of_root_ = 0;
  std::vector<std::pair<size_t, IgnoreRules>> gitignores_;  ///< Each with the depth of its folder.
};

}  // namespace

SourceTree read_source_tree(const Plan& plan) { return Walk(plan).run(); }

Strings name_large_skipped(const SourceTree& tree) {
  constexpr int64_t kLarge = int64_t{10} << 20;
  const Time end_of_all = monotonic_now() + 300ms;
  Strings names;
  for (const std::string& path : tree.skipped) {
    const Time end = std::min(monotonic_now() + 50ms, end_of_all);
    const auto size_of = [](const fs::path& file) {
      struct stat status{};
      return lstat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
    };
    int64_t bytes = size_of(tree.folder + "/" + path);
    std::error_code error;
    fs::recursive_directory_iterator inside(tree.folder + "/" + path, error);
    for (; !error && inside != fs::end(inside) && monotonic_now() < end; inside.increment(error))
      bytes += size_of(inside->path());
    if (bytes >= kLarge)
      names.push_back(fmt::format("{} ({}{})", path, !error && inside != fs::end(inside) ? "over " : "",
                                  format_bytes(bytes)));
  }
  return names;
}

}  // namespace tpurun::sync
