#include "launcher/sync/selection.h"

#include <fmt/core.h>

#include <filesystem>

#include "launcher/protocol/written_file.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/source_tree.h"

namespace tpurun::sync {
namespace {

namespace fs = std::filesystem;

IgnoreRules rules_of(Strings patterns) {
  for (std::string& pattern : patterns) pattern.erase(0, pattern.starts_with("./") ? 1 : 0);
  return IgnoreRules(join(patterns, "\n"));
}

Strings output_patterns(const Plan& plan) {
  Strings patterns;
  if (plan.has_checkpoints()) patterns.push_back(plan.checkpoints.path);
  for (const DataSet& set : plan.data) {
    patterns.push_back(set.to);
    if (set.from.starts_with(plan.sync.from + "/"))
      patterns.push_back(set.from.substr(plan.sync.from.size() + 1));
  }
  for (const DeclaredOutput& output : plan.outputs) {
    patterns.push_back(output.pattern);
    if (!output.to.starts_with(plan.sync.from + "/")) continue;
    const std::string to = output.to.substr(plan.sync.from.size() + 1);
    patterns.push_back(contains(to, kRunMark) ? replace_all(to, kRunMark, id_pattern(plan.name))
                                              : to + "/" + output.pattern);
  }
  return patterns;
}

}  // namespace

Selection::Selection(const Plan& plan)
    : include_(rules_of(plan.sync.include)),
      exclude_(rules_of(plan.sync.exclude)),
      follow_(rules_of(plan.sync.follow)),
      outputs_(output_patterns(plan)) {
  for (const auto* hosts : {&plan.hosts, &plan.spares}) {
    for (const Host& host : *hosts) hosts_.insert(replace_all(host.name, "/", "_"));
  }
  fs::path above = find_repository(plan.sync.from);
  if (above.empty()) return;
  repositories_.push_back({0, above});
  read_rules(above, ".git/info/exclude");
  const fs::path folder = fs::canonical(plan.sync.from);
  for (const fs::path& name : above == folder ? fs::path() : folder.lexically_relative(above)) {
    read_rules(above, ".gitignore");
    parts_.push_back(name);
    above /= name;
  }
  depth_of_root_ = parts_.size();
}

void Selection::read_rules(const std::string& folder, const std::string& name) {
  Strings shown = parts_;
  shown.push_back(name);
  if (const auto text = read_file(folder + "/" + name))
    ignore_files_.push_back({parts_.size(), join(shown, "/"), IgnoreRules(*text)});
}

void Selection::open(const std::string& folder, const Strings& names) {
  if (std::ranges::binary_search(names, ".gitignore")) read_rules(folder, ".gitignore");
  if (std::ranges::binary_search(names, ".git") && !own_parts().empty())
    repositories_.push_back({parts_.size(), folder});
}

void Selection::leave() {
  parts_.pop_back();
  while (!ignore_files_.empty() && ignore_files_.back().depth > parts_.size()) ignore_files_.pop_back();
  while (!repositories_.empty() && repositories_.back().depth > parts_.size()) repositories_.pop_back();
}

bool Selection::is_output(const std::string& path) const {
  const std::string whole =
      path.substr(0, path.size() - (path.ends_with(kUnfinishedSuffix) ? kUnfinishedSuffix.size() : 0));
  return any_of(outputs_, [&](const std::string& pattern) {
    return is_named_by(pattern, path) || (whole != path && is_named_by(pattern, whole));
  });
}

/// Where hosts have written different files of one name, they arrive as `NAME.HOST.EXTENSION`.
bool Selection::is_hosts_output(const std::string& path) const {
  const size_t name = path.size() - parts_.back().size();
  for (size_t dot = path.find('.', name); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    for (const size_t end : {path.rfind('.'), path.size()}) {
      if (end > dot && hosts_.contains(path.substr(dot + 1, end - dot - 1)) &&
          is_output(path.substr(0, dot) + path.substr(end)))
        return true;
    }
  }
  return false;
}

std::string Selection::find_ignoring_rule(bool is_folder) const {
  for (const auto& [depth, name, rules] : ignore_files_ | std::views::reverse) {
    if (const auto* rule = rules.match(PathParts(parts_).subspan(depth), is_folder))
      return rule->negated ? "" : fmt::format("`{}` in {}", rule->text, name);
  }
  return {};
}

/// For a folder, whether anything in it is. A submodule is listed like a file.
bool Selection::is_tracked(bool is_folder) {
  if (repositories_.empty()) return false;
  Repository& repository = repositories_.back();
  if (!repository.tracked) {
    const std::optional<Strings> listed = list_tracked(repository.top);
    has_missed_git_ = has_missed_git_ || !listed;
    repository.tracked = listed.value_or(Strings{});
  }
  const Strings& tracked = *repository.tracked;
  const std::string path =
      join({parts_.begin() + static_cast<ptrdiff_t>(repository.depth), parts_.end()}, "/");
  if (std::ranges::binary_search(tracked, path)) return true;
  const auto inside = std::ranges::lower_bound(tracked, path + "/");
  return is_folder && inside != tracked.end() && inside->starts_with(path + "/");
}

Judgement Selection::judge(const std::string& path, Standing parent, bool is_folder) {
  if (is_output(path) || is_hosts_output(path)) return {Standing::output};
  const IgnoreRules::Rule* included = include_.select(own_parts(), is_folder);
  // A repository is large, and so only goes if it is asked for by name.
  if (parts_.back() == ".git" && (included == nullptr || !contains(included->text, ".git")))
    return {Standing::excluded, "the rule that `.git` stays here"};
  if (included != nullptr) return {Standing::included};

  const bool may_hold_included = is_folder && include_.may_match_inside(own_parts());
  if (const auto* rule = exclude_.select(own_parts(), is_folder))
    return {Standing::excluded, fmt::format("`{}` in `sync.exclude`", rule->text), may_hold_included};
  if (parent == Standing::included || parent == Standing::excluded) return {parent, "", may_hold_included};

  std::string rule = parent == Standing::ignored ? "" : find_ignoring_rule(is_folder);
  if (parent == Standing::plain && rule.empty()) return {Standing::plain};
  const bool has_tracked = is_tracked(is_folder);
  if (has_tracked && !is_folder) return {Standing::plain};
  return {Standing::ignored, std::move(rule), may_hold_included || has_tracked};
}

}  // namespace tpurun::sync
