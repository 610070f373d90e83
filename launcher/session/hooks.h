// The user's shell that runs on this machine, before an attempt or after the run.
#pragma once

#include "launcher/session/run_record.h"

namespace tpurun {

/// Gives how it failed, if it did. It ends when it has been silent for `timeouts.stall`. Throws Interrupted.
std::optional<Finding> run_hook(const char* name, const std::string& script, const Strings& variables,
                                const Plan& plan, RunRecord& record);

}  // namespace tpurun
