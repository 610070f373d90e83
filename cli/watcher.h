// The watcher: a tpurun in the background that follows a detached run, so that its hooks and its fetching
// happen when they are due. It lasts until the run has ended, or this machine is switched off.
#pragma once

#include "base/text.h"
#include "base/time.h"
#include "resolver/plan/plan.h"

namespace tpurun {

/// With this first argument, tpurun is a watcher. It is no command for people.
inline constexpr const char* kWatchArgument = "--watch-run";

/// It names the script that starts tpurun on a machine where it is not installed.
inline constexpr const char* kOwnScriptVariable = "TPURUN_SCRIPT";

/// The command that runs this tpurun again.
Strings own_command_with(Strings arguments);
/// Whether anything of the run would wait for this machine.
bool needs_watcher(const Plan& plan);
bool has_watcher(const std::string& run_directory);
/// Returns once it is there, or has failed to start.
void start_watcher(const std::string& run_directory);
/// Ends it, and leaves the run as it is.
void end_watcher(const std::string& run_directory);

/// Why the watcher cannot get on, if it has found so in a try that began after `since`, which counts from
/// 1970.
std::optional<std::string> watchers_trouble(const std::string& run_directory, Time since);

/// The arguments after kWatchArgument.
int watch_command(const Strings& arguments);

}  // namespace tpurun
