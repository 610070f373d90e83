// tpurun rm
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>

#include "base/interruption.h"
#include "cli/agent_image.h"
#include "cli/commands.h"
#include "cli/via/commands.h"
#include "cli/watcher.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/owner/removing.h"
#include "launcher/sync/snapshots.h"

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
  if (options.runs.empty() == !options.older_than)
    throw UsageError("name the runs to remove, or give --older-than, as in `--older-than 30d`");
  Strings runs;
  for (const std::string& wanted : options.runs) {
    if (std::string run = find_run(wanted); std::ranges::count(runs, run) == 0)
      runs.push_back(std::move(run));
  }
  if (!options.older_than) return runs;
  const std::optional<Duration> age = parse_duration(*options.older_than);
  // A bare 30 would be seconds, and take nearly every run.
  if (!age || (*age > 0ms && options.older_than->find_first_not_of("0123456789. ") == std::string::npos))
    throw UsageError(fmt::format("--older-than takes a time with its unit, such as 30d or 12h, not `{}`",
                                 *options.older_than));
  runs = list_runs();
  std::erase_if(runs,
                [&](const std::string& run) { return age_of(run) < *age || !via::host_of_run(run).empty(); });
  return runs;
}

}  // namespace

int rm_command(const RmOptions& options) {
  using Result = Removal::Result;
  const Strings runs = choose_runs(options);
  note_signals();
  // While it holds a run it counts as that run's owner, and may be sent its requests.
  for (const int request : run_request::kAll) std::signal(request, SIG_IGN);
  RunRemover remover(embedded_agents(), options.force);
  bool has_failed = false;
  for (const std::string& run : runs) {
    const std::string id = run_id_of(run);
    // Its hosts are out of reach, so whether the run is live is for --force to say.
    if (options.force && watchers_trouble(run, Time(1))) end_watcher(run);
    const auto [result, trouble] = remover.remove(run);
    if (result == Result::removed) {
      fmt::print("removed {}\n", id);
      if (!trouble.empty())
        fmt::print(stderr, "tpurun: warning: what {} has left on the hosts is still there: {}\n", id,
                   trouble);
    } else if (result == Result::live) {
      fmt::print(stderr, "tpurun: {}{} is live, and stays; `tpurun stop {}` ends it\n",
                 options.older_than ? "" : "error: ", id, id);
    } else {
      fmt::print(stderr, "tpurun: error: {} stays: {}\n  help: --force removes it regardless\n", id, trouble);
    }
    has_failed = has_failed || result == Result::failed || (result == Result::live && !options.older_than);
  }
  sync::remove_unused_snapshots(list_runs);
  return has_failed ? exit_status::kFailed : 0;
}

}  // namespace tpurun
