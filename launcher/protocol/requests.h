// What one tpurun asks of whoever has a run: another tpurun on this machine, or an agent on a host.
#pragma once

#include <cstdint>

namespace tpurun {

/// A later release must be able to ask this one, so new requests go last.
enum class RunRequest : uint8_t {
  attach,   ///< Try now what the run still owes.
  fetch,    ///< The same, with outputs that it had given up.
  stop,     ///< End the job, with time for a checkpoint.
  kill,     ///< End it at once.
  give_up,  ///< Do without the outputs that cannot be had, and run `hooks.after`.
  abandon,  ///< The same, and take the hosts for gone.
  detach,
  status,
  stacks,
  resign,  ///< To a voter: tpurun takes the run back.
  invite,  ///< To a voter: say all that a host needs to join the voters again.
};

inline bool ends_job(RunRequest request) {
  return request >= RunRequest::stop && request <= RunRequest::abandon;
}

}  // namespace tpurun
