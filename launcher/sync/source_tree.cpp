#include "launcher/sync/source_tree.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/interruption.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/selection.h"

namespace tpurun::sync {
namespace {

[[noreturn]] void throw_unreadable(const std::string& path) {
  const int error_number = errno;
  throw SourceError(error_number, "cannot read " + path);
}

namespace fs = std::filesystem;

constexpr size_t kMostLeftOut = 2000;
/// Its programs name this machine's Python by its path.
constexpr const char* kEnvironmentRule =
    "the rule that a virtual environment stays here, and `setup` makes one there";

class Walk {
 public:
  explicit Walk(const Plan& plan) : tree_{plan.sync.from}, cache_(tree_.folder), selection_(plan) {}

  SourceTree run() {
    stat(state_folder().c_str(), &state_);
    stat(tree_.folder.c_str(), &above_.emplace_back());
    visit_names("", list(tree_.folder, {}), {});
    cache_.save();
    tree_.has_missed_git = selection_.has_missed_git();
    return std::move(tree_);
  }

 private:
  static bool is_same(const struct stat& a, const struct stat& b) {
    return a.st_ino == b.st_ino && a.st_dev == b.st_dev;
  }

  static Strings list(const std::string& folder, const Judgement& judgement) {
    errno = 0;
    Strings names = list_directory(folder);
    if (names.empty() && errno != 0 && judgement.is_sent()) throw_unreadable(folder);
    std::ranges::sort(names);
    return names;
  }

  void visit_names(const std::string& prefix, const Strings& names, const Judgement& folder) {
    selection_.open(tree_.folder + "/" + prefix, names);
    for (const std::string& name : names) {
      if (noted_stop_signal() != 0) throw Interrupted();
      selection_.enter(name);
      if (name != kOwnFolder) visit(prefix + name, folder.standing);
      selection_.leave();
    }
  }

  /// A link that leads nowhere, or back to a folder above it, stays a link.
  void follow(const std::string& link, struct stat& status) const {
    struct stat behind{};
    if (stat(link.c_str(), &behind) == 0 &&
        none_of(above_, [&](auto& folder) { return is_same(folder, behind); }))
      status = behind;
  }

  void visit(const std::string& path, Standing parent) {
    const std::string full = tree_.folder + "/" + path;
    struct stat status = status_of(full);
    if (S_ISLNK(status.st_mode) && selection_.follows_link()) follow(full, status);
    const bool is_folder = S_ISDIR(status.st_mode);
    if (is_same(status, state_) || (!is_folder && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)))
      return;
    const Judgement judgement = selection_.judge(path, parent, is_folder);
    const bool is_named = !judgement.rule.empty() || judgement.standing == Standing::output;
    if (is_named && tree_.left_out.size() < kMostLeftOut) tree_.left_out.push_back({path, judgement.rule});
    if (!is_folder) return judgement.is_sent() ? add(path, status) : void();
    if (!judgement.is_sent() && !judgement.is_searched) return;

    const Strings names = list(full, judgement);
    // The second is a work folder, such as the copy itself on a shared disk.
    if (is_run_directory(names) || std::ranges::binary_search(names, kOwnFolder)) return;
    if (judgement.standing == Standing::plain && has(names, "pyvenv.cfg"))
      return tree_.left_out.push_back({path, kEnvironmentRule});
    if (judgement.is_sent()) add(path, status);
    above_.push_back(status);
    visit_names(path + "/", names, judgement);
    above_.pop_back();
  }

  void add(const std::string& path, const struct stat& status) {
    const std::string full = tree_.folder + "/" + path;
    Entry& entry = tree_.listing.emplace_back(Entry{path, mode_of(status), 0, modified_at(status)});
    if (S_ISLNK(status.st_mode)) entry.target = read_link(full);
    if (!S_ISREG(status.st_mode)) return;
    const std::optional<uint64_t> hash = cache_.hash(full, status);
    if (!hash) throw_unreadable(full);
    entry.size = status.st_size;
    entry.hash = *hash;
  }

  SourceTree tree_;
  HashCache cache_;
  Selection selection_;
  struct stat state_{};
  std::vector<struct stat> above_;
};

}  // namespace

SourceTree read_source_tree(const Plan& plan) { return Walk(plan).run(); }

SourceTree read_whole_folder(const std::string& folder) {
  return read_source_tree({.sync = {.from = folder, .include = {"*"}, .follow = {"*"}}});
}

Strings name_large_skipped(const SourceTree& tree) {
  constexpr int64_t kLarge = int64_t{10} << 20;
  const Time end_of_all = monotonic_now() + 300ms;
  Strings names;
  for (const auto& [path, rule] : tree.left_out) {
    if (rule.empty() || fs::path(path).filename() == ".git") continue;
    const Time end = std::min(monotonic_now() + 50ms, end_of_all);
    const auto size_of = [](const fs::path& file) {
      const struct stat status = status_of(file);
      return S_ISREG(status.st_mode) ? status.st_size : 0;
    };
    int64_t bytes = size_of(tree.folder + "/" + path);
    std::error_code error;
    fs::recursive_directory_iterator inside(tree.folder + "/" + path, error);
    for (; !error && inside != fs::end(inside) && monotonic_now() < end; inside.increment(error))
      bytes += size_of(inside->path());
    if (rule == kEnvironmentRule) {
      names.push_back(path + " (a virtual environment)");
    } else if (bytes >= kLarge)
      names.push_back(fmt::format("{} ({}{})", path, !error && inside != fs::end(inside) ? "over " : "",
                                  format_bytes(bytes)));
  }
  return names;
}

}  // namespace tpurun::sync
