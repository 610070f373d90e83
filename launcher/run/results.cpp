#include "launcher/run/results.h"

#include <fmt/core.h>

#include <set>

namespace tpurun::run {
namespace {

using Folders = std::map<std::string, std::set<std::string>>;  ///< The names in each.

/// Only rank 0 deletes old saves, which on a shared disk takes the other ranks' files too. Without one, each
/// other host is left with its share of every save. That is known by its having the same share of all those
/// that the chief has kept.
bool is_rotated(const std::string& folder, const Folders& own, const Folders& chiefs) {
  const std::string slot = slot_of(folder);
  if (slot == folder || chiefs.contains(folder)) return false;
  const std::string stem = slot.substr(0, slot.find('#'));
  bool has_later = false;
  for (auto kept = chiefs.lower_bound(stem); kept != chiefs.end() && kept->first.starts_with(stem); ++kept) {
    if (slot_of(kept->first) != slot) continue;
    const auto share = own.find(kept->first);
    if (share == own.end() || share->second != own.at(folder) || share->second == kept->second) return false;
    has_later = has_later || std::pair(kept->first.size(), kept->first) > std::pair(folder.size(), folder);
  }
  return has_later;
}

void drop_rotated(HostFiles& files, const std::string& chief) {
  std::map<std::string, Folders> folders;
  for (const auto& [host, file] : files) folders[host][folder_of(file.name)].insert(leaf_of(file.name));
  std::set<std::pair<std::string, std::string>> rotated;
  const Folders& chiefs = folders[chief];
  for (const auto& [host, own] : folders) {
    for (const auto& entry : own) {
      if (is_rotated(entry.first, own, chiefs)) rotated.emplace(host, entry.first);
    }
  }
  std::erase_if(
      files, [&](const HostFile& each) { return rotated.contains({each.host, folder_of(each.file.name)}); });
}

}  // namespace

HostFiles files_of(const Plan& plan, const Ending& ending) {
  // In a success, a process that was killed was one whose work was over.
  const Condition worst_whole = ending.verdict.cause() ? Condition::whole : Condition::doubtful;
  HostFiles files;
  // On a shared disk only the writer's own host knows of its fate.
  std::set<std::pair<std::string, uint64_t>> unfinished;
  for (size_t host = 0; host < std::min(ending.summary.written.size(), plan.hosts.size()); ++host) {
    for (const WrittenFile& file : ending.summary.written[host]) {
      files.push_back({plan.hosts[host].name, file});
      if (file.condition > worst_whole) unfinished.emplace(file.name, file.inode);
    }
  }
  for (auto& [host, file] : files)
    file.condition = unfinished.contains({file.name, file.inode}) ? Condition::unfinished : Condition::whole;
  if (plan.hosts.size() > 1) drop_rotated(files, plan.hosts[0].name);
  return files;
}

void note_files(History& history, const HostFiles& files, const Strings& recovered,
                const std::string& checkpoints) {
  std::set<int> written(history.outputs_written.begin(), history.outputs_written.end());
  std::set<std::string> settled(recovered.begin(), recovered.end());
  std::set<std::pair<std::string, std::string>> listed;
  for (const auto& [host, file] : files) {
    written.insert(file.output);
    listed.emplace(host, file.name);
    if (file.condition == Condition::whole) settled.insert(file.name);
  }
  for (const auto& [host, file] : files) {
    if (file.condition != Condition::whole) written.erase(file.output);
  }
  history.outputs_written.assign(written.begin(), written.end());
  std::erase_if(history.unfetched, [&](const HostFile& each) {
    return settled.contains(each.file.name) || listed.contains({each.host, each.file.name}) ||
           (!checkpoints.empty() && each.file.name.starts_with(checkpoints + "/"));
  });
}

std::string describe_held_hook(const std::string& run_id, const std::string& until) {
  return fmt::format(
      "the machines are still up: `hooks.after` waits until {1}. `tpurun fetch {0}` tries again and then "
      "runs it, and "
      "`tpurun stop {0}` gives up and runs it",
      run_id, until.empty() ? "the outputs are here" : until);
}

std::string describe_skipped_hook(const std::string& run_id, const std::string& later_run) {
  return fmt::format(
      "`hooks.after` has not run, since {1} has used the same hosts after this run. `tpurun stop {0}` runs "
      "it once {1} has ended",
      run_id, later_run);
}

Finding describe_hook(const char* name, const HookEnded& hook, const Plan& plan) {
  Finding finding{.kind = Problem::hook, .evidence = hook.last_lines};
  std::string how = fmt::format("failed with status {}", hook.code);
  if (hook.how == HookEnded::How::fell_silent) {
    finding.kind = Problem::stall;
    how = fmt::format("printed nothing for {} (`timeouts.stall`)",
                      format_duration(plan.timeouts.stall.value_or(kNever)));
  }
  if (hook.how == HookEnded::How::ran_over)
    how = fmt::format("still ran after {} (`finish.limit`)", format_duration(plan.finish.limit));
  finding.message = fmt::format("`hooks.{}` {}", name, how);
  return finding;
}

Finding describe_loss(const HostFiles& unfetched, const std::string& run_id) {
  Strings names;
  for (const auto& [host, file] : unfetched) names.push_back(fmt::format("{} on {}", file.name, host));
  return {Problem::output_unfetched, std::nullopt, unfetched.front().host,
          fmt::format("the job wrote {}, which tpurun could not fetch before the host was lost",
                      join_some(names, 8)),
          fmt::format("if the host comes back with its disk, try `tpurun fetch {}`", run_id)};
}

}  // namespace tpurun::run
