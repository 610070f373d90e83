#include "launcher/sync/selection.h"

#include <fnmatch.h>

namespace tpurun::sync {
namespace {

bool fits(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches(PathParts pattern, PathParts path) {
  // After a mismatch only the latest ** has to take one more name, which keeps this quadratic.
  size_t at = 0;
  size_t after_stars = 0;
  size_t taken = 0;
  for (size_t i = 0; i < path.size();) {
    if (at < pattern.size() && pattern[at] == "**") {
      after_stars = ++at;
      taken = i;
    } else if (at < pattern.size() && fits(pattern[at], path[i])) {
      ++at;
      ++i;
    } else if (after_stars > 0) {
      at = after_stars;
      i = ++taken;
    } else {
      return false;
    }
  }
  return at == pattern.size();
}

}  // namespace

IgnoreRules::IgnoreRules(std::string_view lines) {
  if (lines.starts_with("\xEF\xBB\xBF")) lines.remove_prefix(3);
  for (std::string_view line : split(lines, '\n')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    while (line.ends_with(' ') && !line.ends_with("\\ ")) line.remove_suffix(1);
    if (line.starts_with('#')) continue;
    Rule rule{
        .text = std::string(line), .negated = line.starts_with('!'), .only_folders = line.ends_with('/')};
    line.remove_prefix(rule.negated ? 1 : 0);
    line.remove_suffix(rule.only_folders ? 1 : 0);
    rule.anchored = contains(line, "/");
    line.remove_prefix(line.starts_with('/') ? 1 : 0);
    rule.parts = strings_of(split(line, '/'));
    rule.ending = line.substr(line.find_last_of("*?[]\\/") + 1);
    if (!line.empty()) rules_.push_back(std::move(rule));
  }
}

const IgnoreRules::Rule* IgnoreRules::match(PathParts path, bool is_folder) const {
  for (const Rule& rule : rules_ | std::views::reverse) {
    if ((is_folder || !rule.only_folders) && path.back().ends_with(rule.ending) &&
        matches(rule.parts, rule.anchored ? path : path.last(1)))
      return &rule;
  }
  return nullptr;
}

const IgnoreRules::Rule* IgnoreRules::select(PathParts path, bool is_folder) const {
  const Rule* rule = match(path, is_folder);
  return rule != nullptr && !rule->negated ? rule : nullptr;
}

bool IgnoreRules::may_match_inside(PathParts folder) const {
  return any_of(rules_, [&](const Rule& rule) {
    for (size_t i = 0; rule.anchored && i < folder.size() && rule.parts[i] != "**"; ++i) {
      if (i + 1 == rule.parts.size() || !fits(rule.parts[i], folder[i])) return false;
    }
    return true;
  });
}

}  // namespace tpurun::sync
