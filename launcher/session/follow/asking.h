// Questions to a detached run's hosts that change nothing in its directory. Every call blocks, within a
// deadline.
#pragma once

#include "launcher/record/run_directory.h"
#include "launcher/session/follow/voters.h"

namespace tpurun {

/// Sends a request to a run's replica, and gives the file that it writes in answer; nothing if the run has
/// ended. With no `file`, it only says whether the run is live, which it also is between two attempts that
/// its hosts start. Throws std::runtime_error if the chief is silent.
std::optional<std::string> ask_replica(const RunState& stored, AgentImages agent, int signal,
                                       const std::string& file);
/// Nothing if the chief cannot be asked.
std::optional<bool> is_replica_live(const RunState& run, AgentImages agent);
/// How the run has ended, if a host says that it has. `run` becomes what it was in that attempt.
std::optional<Ending> fetch_result(RunState& run, AgentImages agent);

}  // namespace tpurun
