// What the commands that may own a run share: giving it a console, and exiting as its controller says.
#pragma once

#include "cli/commands.h"
#include "cli/console/console.h"
#include "launcher/session/owner/owner.h"

namespace tpurun {

/// What the run was started with. It changes to the folder in which that happened, unless that has been
/// renamed and is the current one. Throws UsageError.
RunOptions options_of(Journal& journal);

uint64_t inode_of_current_folder();

inline ConsoleOptions without_logs() { return {RankFilter("none", "--logs")}; }

/// Throws UsageError before anything is started. It exits without unwinding, since helper threads may still
/// be stuck in a name lookup or a write.
[[noreturn]] void own_run(run::Place place, RunRequest request, const RunOptions& options, Provider& provider,
                          RunDirectory& directory, Journal journal, ConsoleOptions shown);
/// The same for a run that another tpurun has started.
[[noreturn]] void take_up(run::Place place, RunRequest request, RunDirectory& directory,
                          const ConsoleOptions& shown);

/// Once a command has said that `hooks.after` waits. The user of a detached run may not know that otherwise.
void note_hold_as_told(const std::string& path);
bool is_hold_untold(const std::string& path, const run::State& state);
void warn_of_owed_hook(const std::string& path);

/// Brings the run's ports here, and says so on the console.
std::shared_ptr<void> forward_ports(const std::string& path, Console& console);

}  // namespace tpurun
