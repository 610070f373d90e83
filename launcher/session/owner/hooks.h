// The user's shell that runs on this machine, before an attempt or after the run.
#pragma once

#include "launcher/run/steps.h"
#include "launcher/session/owner/run_record.h"

namespace tpurun {

inline const TaskLabel kHookLabel{kHookTask, "hook", "here", "hooks.log"};

/// The command that runs a hook, with its stderr on its stdout.
Strings hook_arguments(const std::string& script, const Strings& variables, const Plan& plan,
                       const RunRecord& record);

/// It is ended after `limit`, or when it has been silent for `timeouts.stall`. Throws Interrupted.
run::HookEnded run_hook(const std::string& script, const Strings& variables, Duration limit, const Plan& plan,
                        RunRecord& record);

}  // namespace tpurun
