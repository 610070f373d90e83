#include "launcher/diagnosis/evidence.h"

#include <fmt/core.h>

#include <array>

namespace tpurun {
namespace {

bool says_missing(const std::string& line) {
  constexpr std::array kWords{"no such file",  "not found",      "notfound",       "not exist",
                              "doesn't exist", "cannot open",    "can't open",     "cannot find",
                              "can't find",    "couldn't find",  "could not find", "could not open",
                              "unable to",     "failed to open", "missing",        "no module named"};
  return any_of(kWords, [text = lower(line)](const char* words) { return contains(text, words); });
}

/// Whether `line` has `path` as a whole name, or as the folder of one. An absolute name only counts if it
/// seems to lie in the work folder.
bool names(const std::string& line, const std::string& path, const std::string& work_folder) {
  constexpr std::string_view kBefore = " '\"`:=([", kAfter = " '\"`:,)]/";
  for (size_t at = line.find(path); at != std::string::npos; at = line.find(path, at + 1)) {
    std::string_view before = std::string_view(line).substr(0, at);
    const std::string_view after = std::string_view(line).substr(at + path.size());
    if (!after.empty() && after != "." && !contains(kAfter, after.substr(0, 1))) continue;
    // A word in a sentence is no file name.
    if (before.ends_with(' ') && after.starts_with(' ') && path.find_first_of("./") == std::string::npos)
      continue;
    if (before.ends_with("./")) before.remove_suffix(2);
    if (before.empty() || contains(kBefore, last_bytes(before, 1))) return true;
    if (before.ends_with('/') &&
        contains(before.substr(before.rfind('/', before.size() - 2) + 1), work_folder))
      return true;
  }
  return false;
}

/// "No module named 'a.b'" as "'a/b' 'a/b.py'".
std::string with_module_as_files(const std::string& line) {
  constexpr std::string_view kWords = "No module named '";
  const size_t start = line.find(kWords);
  if (start == std::string::npos) return line;
  const std::string rest = line.substr(start + kWords.size());
  return fmt::format("'{0}' '{0}.py'", replace_all(rest.substr(0, rest.find('\'')), ".", "/"));
}

std::string hint_for(const Plan& plan, const std::string& line) {
  if (contains(lower(line), "not a git repository") && !plan.git.commit.empty())
    return "`.git` is not synced; the commit is in TPURUN_GIT_COMMIT, and `sync: {include: [.git]}` sends "
           "the repository";
  if (!says_missing(line)) return {};
  const std::string files = with_module_as_files(line);
  const std::string work_folder = leaf_of(plan.workdir.path);
  for (const auto& [path, rule] : plan.sync.left_out) {
    if (!names(files, path, work_folder)) continue;
    if (rule.empty())
      return fmt::format("{} is here, but is never synced, because it is one of the `outputs`", path);
    return fmt::format("{} is here, but was not synced because of {}; `sync.include` sends it", path, rule);
  }
  return {};
}

}  // namespace

void hint_at_left_out(const Plan& plan, Finding& cause) {
  if (plan.sync.from.empty()) return;
  Strings lines(cause.evidence.rbegin(), cause.evidence.rend());
  lines.push_back(cause.message);
  for (const std::string& line : lines) {
    const std::string hint = hint_for(plan, line);
    if (hint.empty()) continue;
    cause.hint = cause.hint.empty() ? hint : hint + "\n" + cause.hint;
    return;
  }
}

}  // namespace tpurun
