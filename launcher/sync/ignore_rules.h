// Patterns as in .gitignore. libgit2 reads them too, but takes 0.2 s for 10,000 paths and knows no `include`.
#pragma once

#include <span>

#include "base/text.h"

namespace tpurun::sync {

using PathParts = std::span<const std::string>;

class IgnoreRules {
 public:
  explicit IgnoreRules(std::string_view lines);

  /// Whether the last pattern that matches the path is a plain one, and not one with `!`; nothing if none
  /// does.
  std::optional<bool> match(PathParts path, bool is_folder) const;
  /// Whether a pattern could match something inside this folder.
  bool may_match_inside(PathParts folder) const;

 private:
  struct Rule {
    Strings parts;
    std::string ending;  ///< Plain text with which a match must end, and which rules most paths out quickly.
    bool negated = false, only_folders = false, anchored = false;
  };

  std::vector<Rule> rules_;
};

}  // namespace tpurun::sync
