// Patterns as in .gitignore. libgit2 reads them too, but takes 0.2 s for 10,000 paths and knows no `include`.
#pragma once

#include <span>

#include "base/text.h"

namespace tpurun::sync {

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

}  // namespace tpurun::sync
