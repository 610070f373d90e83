#include "launcher/run/results.h"

#include <fmt/core.h>

#include <set>

namespace tpurun::run {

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
