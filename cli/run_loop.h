// A run from its first attempt to its report, or from where an earlier tpurun left it.
#pragma once

#include "cli/commands.h"
#include "cli/console/console.h"
#include "cli/resolving.h"
#include "cli/result_file.h"
#include "launcher/session/follower.h"

namespace tpurun {

class RunLoop {
 public:
  /// Throws UsageError. `state` is empty for a new run.
  RunLoop(const RunOptions& options, Resolution resolution, RunDirectory& directory, Detachment state,
          ConsoleOptions shown);

  // These exit with the run's status. Helper threads may still be stuck in a name lookup or a write.
  [[noreturn]] void start();
  /// With `stop`, the job is told to stop, and the exit status only says whether it has.
  [[noreturn]] void take_up(bool stop);

 private:
  /// Nothing if the run goes on without tpurun.
  std::optional<Summary> attempt(Duration pause);
  std::optional<Summary> try_to_start();
  std::optional<Summary> follow();
  /// The verdict where it is not the deputy's own.
  std::optional<Verdict> judge(Follower::Sight sight, const Follower& follower, bool is_recent,
                               bool is_overdue) const;
  [[noreturn]] void leave_on(int signal);
  void collect_outputs(Summary& summary);
  void forget_detachment();
  Summary interrupted();
  Strings hook_variables(const Verdict* last, const std::string& report) const;
  [[noreturn]] void go_on(std::optional<Summary> summary);
  [[noreturn]] void conclude(Summary summary);
  [[noreturn]] void leave(int exit_code);

  RunOptions options_;
  Resolution resolution_;
  Plan plan_;
  std::optional<ResultFile> report_file_, junit_file_;
  Console console_;
  RunRecord record_;
  bool is_taken_up_ = false, is_to_stop_ = false, only_stops_ = false;
};

}  // namespace tpurun
