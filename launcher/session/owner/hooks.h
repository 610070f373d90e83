// The user's shell that runs on this machine, before an attempt or after the run.
#pragma once

#include <atomic>
#include <deque>
#include <future>

#include "base/child.h"
#include "launcher/session/owner/run_record.h"

namespace tpurun {

inline const TaskLabel kHookLabel{kHookTask, "hook", "here", "hooks.log"};

/// The command that runs a hook, with its stderr on its stdout.
Strings hook_arguments(const std::string& script, const Strings& variables, const Plan& plan,
                       const RunRecord& record);

/// It is ended after `limit`, or when it has been silent for `timeouts.stall`. Throws Interrupted.
run::HookEnded run_hook(const std::string& script, const Strings& variables, Duration limit, const Plan& plan,
                        RunRecord& record);

// `hooks.notify`. It runs beside the job, so that a slow webhook never holds up a restart.

class Notifier {
 public:
  Notifier(const Plan& plan, RunRecord& record) : plan_(plan), record_(record) {}

  /// The hooks run one after another, in this order.
  void notify(const run::Notify& event);
  /// Logs what the hooks that have ended have printed. Returns whether one has failed.
  bool collect();
  /// The same, after a bounded wait for all.
  bool finish();

 private:
  using Result = std::shared_future<std::optional<Finished>>;

  const Plan& plan_;
  RunRecord& record_;
  std::deque<Result> running_;
  std::shared_ptr<std::atomic<Time>> deadline_ = std::make_shared<std::atomic<Time>>(kNever);
};

}  // namespace tpurun
