// tpurun rm
#include <fmt/core.h>

#include "base/child.h"
#include "base/interruption.h"
#include "cli/via/commands.h"
#include "launcher/session/owner/reaching.h"
#include "launcher/session/owner/removing.h"

namespace tpurun {
namespace {

/// Since it ended, or since anything was last heard of it.
Duration age_of(const std::string& run) {
  std::time_t latest = 0;
  for (const char* file : {run_file::kSpec, run_file::kEvents, run_file::kReport}) {
    if (struct stat status{}; stat((run + file).c_str(), &status) == 0)
      latest = std::max(latest, status.st_mtime);
  }
  return wall_clock_now() - std::chrono::seconds(latest);
}

Strings choose_runs(const RmOptions& options) {
  if (options.runs.empty() && !options.older_than)
    throw UsageError("name the runs to remove, or give --older-than, as in `--older-than 30d`");
  Strings runs;
  for (const std::string& wanted : options.runs) {
    if (std::string run = find_run(wanted); !has(runs, run)) runs.push_back(std::move(run));
  }
  if (!options.older_than) return runs;
  const std::optional<Duration> age = parse_duration(*options.older_than);
  // A bare 30 would be seconds, and take nearly every run.
  if (!age || (*age > 0ms && options.older_than->find_first_not_of("0123456789. ") == std::string::npos))
    throw UsageError(fmt::format("--older-than takes a time with its unit, such as 30d or 12h, not `{}`",
                                 *options.older_than));
  if (options.runs.empty()) runs = list_runs();
  std::erase_if(runs, [&](const std::string& run) { return age_of(run) < *age; });
  return runs;
}

}  // namespace

int rm_command(const RmOptions& options) {
  using Result = Removal::Result;
  const Strings runs = choose_runs(options);
  note_signals();

  RunRemover remover(embedded_agents(), options.force);
  bool has_failed = false;
  for (const std::string& run : runs) {
    const std::string id = run_id_of(run);
    if (const std::string host = load_journal(run).via_host; !host.empty()) {
      has_failed = !via::remove(host, run, options) || has_failed;
      continue;
    }
    Removal removal = remover.remove(run, false);
    if (removal.result == Result::to_abandon) {
      // In a process of its own, since taking a run up ends the process that does it.
      const Finished ended =
          run_to_end(own_command_with({kAbandonArgument, run}), kNever).value_or(Finished{});
      const std::string later = load_journal(run).state.later_run;
      fmt::print(
          stderr, "{}",
          later.empty()
              ? ended.err
              : fmt::format(
                    "tpurun: warning: the `hooks.after` of {} is given up, since {} has used its hosts\n", id,
                    later));
      removal = remover.remove(run, true);
    }
    const auto& [result, trouble] = removal;
    if (result == Result::removed) {
      fmt::print("removed {}\n", id);
      if (!trouble.empty())
        fmt::print(stderr, "tpurun: warning: what {} has left on the hosts is still there: {}\n", id,
                   trouble);
    } else if (result != Result::failed) {
      fmt::print(stderr, "tpurun: {}{} is live, and stays; `tpurun stop {}` ends it\n",
                 options.older_than ? "" : "error: ", id, id);
    } else {
      fmt::print(stderr, "tpurun: error: {} stays: {}\n  help: --force removes it regardless\n", id, trouble);
    }
    has_failed = has_failed || result == Result::failed || (result != Result::removed && !options.older_than);
  }
  sync::remove_unused_snapshots(list_runs);
  return has_failed ? exit_status::kFailed : 0;
}

}  // namespace tpurun
