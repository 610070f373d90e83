// Which paths of the synced folder are sent. In order of precedence: the outputs never are; then come
// `include`, `exclude`, what git tracks, and last what git ignores.
#pragma once

#include <set>
#include <span>

#include "base/text.h"
#include "resolver/plan/plan.h"

namespace tpurun::sync {

// Patterns as in .gitignore. libgit2 reads them too, but takes 0.2 s for 10,000 paths and knows no `include`.

using PathParts = std::span<const std::string>;

class IgnoreRules {
 public:
  struct Rule {
    std::string text;
    Strings parts;
    std::string ending;  ///< Plain text with which a match must end, and which rules most paths out quickly.
    bool negated = false, only_folders = false, anchored = false;
  };

  explicit IgnoreRules(std::string_view lines);

  /// The last pattern that matches the path; null if none does.
  const Rule* match(PathParts path, bool is_folder) const;
  /// The same, but null also if that pattern has a `!`.
  const Rule* select(PathParts path, bool is_folder) const;
  /// Whether a pattern could match something inside this folder.
  bool may_match_inside(PathParts folder) const;

 private:
  std::vector<Rule> rules_;
};

/// A folder's standing passes to what is in it.
enum class Standing : uint8_t { plain, included, ignored, excluded, output };

struct Judgement {
  Standing standing = Standing::plain;
  std::string rule;          ///< What has left it out, if its folder's standing has not.
  bool is_searched = false;  ///< A folder that is left out, but may hold something that is sent.

  bool is_sent() const { return standing <= Standing::included; }
};

/// It follows a walk through the folder, and is always at one path.
class Selection {
 public:
  explicit Selection(const Plan& plan);

  void enter(const std::string& name) { parts_.push_back(name); }
  /// The current path is a folder, which lies at `folder` and holds these sorted names.
  void open(const std::string& folder, const Strings& names);
  void leave();

  /// `path` is the current one, from the synced folder.
  Judgement judge(const std::string& path, Standing parent, bool is_folder);
  bool follows_link() const { return follow_.select(own_parts(), true) != nullptr; }
  /// Whether a file may have been left out only because git could not be asked.
  bool has_missed_git() const { return has_missed_git_; }

 private:
  struct IgnoreFile {
    size_t depth = 0;
    std::string name;
    IgnoreRules rules;
  };
  struct Repository {
    size_t depth = 0;
    std::string top;
    std::optional<Strings> tracked;  ///< Read when it is first needed.
  };

  PathParts own_parts() const { return PathParts(parts_).subspan(depth_of_root_); }
  void read_rules(const std::string& folder, const std::string& name);
  bool is_output(const std::string& path) const;
  bool is_hosts_output(const std::string& path) const;
  std::string find_ignoring_rule(bool is_folder) const;
  bool is_tracked(bool is_folder);

  IgnoreRules include_, exclude_, follow_;
  Strings outputs_;              ///< Patterns of what the job writes, and of where that is fetched to.
  std::set<std::string> hosts_;  ///< As they stand in the names of fetched files.
  Strings parts_;                ///< Of the current path, from the top of the repository.
  size_t depth_of_root_ = 0;
  std::vector<IgnoreFile> ignore_files_;
  std::vector<Repository> repositories_;
  bool has_missed_git_ = false;
};

}  // namespace tpurun::sync
