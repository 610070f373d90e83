// What `run`, `rerun`, `attach` and `stop` share: giving a run its console and its resolver, and exiting as
// it says.
#pragma once

#include "cli/commands.h"
#include "cli/console/console.h"
#include "cli/resolving.h"
#include "launcher/session/owner/owner.h"

namespace tpurun {

/// What the run was started with. It changes to the folder in which that happened, unless that has been
/// renamed and is the current one. Throws UsageError.
RunOptions options_of(RunState& state);

uint64_t inode_of_current_folder();

/// Is called last, unless a watcher is to be left with a run that goes on.
using AtDeparture = std::function<void(const Departure&)>;

/// `state` has no run facts for a new run. Throws UsageError before anything is started. It exits without
/// unwinding, since helper threads may still be stuck in a name lookup or a write.
[[noreturn]] void see_run_through(run::Controller::Purpose purpose, const RunOptions& options,
                                  Resolution resolution, RunDirectory& directory, RunState state,
                                  ConsoleOptions shown, const AtDeparture& at_departure = {});

/// The same for a run that has been queued with --detach. It only returns if another tpurun has the run.
void start_in_turn(const std::string& path, const AtDeparture& at_departure);
/// The same for a detached run. It only returns if that is not there for the taking. Throws UsageError.
void take_up(const std::string& path, run::Controller::Purpose purpose, const ConsoleOptions& shown,
             const AtDeparture& at_departure = {});
/// Whether it is detached, or has ended and its `hooks.after` waits.
bool awaits_taking_up(const std::string& path);

}  // namespace tpurun
