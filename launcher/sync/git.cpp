#include "launcher/sync/source_tree.h"

#include <filesystem>
#include <system_error>

#include "base/child.h"

namespace tpurun::sync {
namespace {

/// The status of a huge repository may take minutes, and the job must not wait for that.
constexpr Duration kStatusTimeout = 3s;
constexpr Duration kTimeout = 1min;

std::optional<std::string> ask_git(const std::string& top, const Strings& question, Duration timeout) {
  // Inside one of git's own hooks these variables would point it at another repository than a submodule.
  Strings arguments{"env", "-u", "GIT_DIR", "-u", "GIT_INDEX_FILE", "git", "--no-optional-locks", "-C", top};
  append(arguments, question);
  return output_of(arguments, timeout);
}

}  // namespace

std::string find_repository(const std::string& folder) {
  std::error_code ignored;
  for (auto top = std::filesystem::canonical(folder, ignored); !top.empty(); top = top.parent_path()) {
    if (std::filesystem::exists(top / ".git", ignored)) return top;
    if (!top.has_relative_path()) break;
  }
  return {};
}

GitState read_git_state(const std::string& folder) {
  const std::string top = find_repository(folder);
  if (top.empty()) return {};
  const auto status =
      ask_git(top, {"status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uno"}, kStatusTimeout);
  if (!status) return {std::string(trim(ask_git(top, {"rev-parse", "HEAD"}, kStatusTimeout).value_or("")))};
  GitState state{.is_dirty = false};
  constexpr std::string_view kCommitLine = "# branch.oid ";
  for (const std::string_view line : split(*status, '\n')) {
    if (line.starts_with(kCommitLine) && !line.ends_with("(initial)"))
      state.commit = line.substr(kCommitLine.size());
    if (!line.empty() && !line.starts_with('#')) state.is_dirty = true;
  }
  return state;
}

std::optional<Strings> list_tracked(const std::string& top) {
  const std::optional<std::string> listed = ask_git(top, {"ls-files", "-z"}, kTimeout);
  if (!listed) return std::nullopt;
  Strings tracked = strings_of(split(*listed, '\0'));
  std::ranges::sort(tracked);
  return tracked;
}

}  // namespace tpurun::sync
