// What a modelled worker does once it has worked for its time, and what is then true of it. The truth is
// stated here, and owes nothing to the supervisor's rules.
#pragma once

#include <cstdint>

namespace tpurun::simulation {

enum class Fate : uint8_t {
  // It finishes, and exits 0 by itself.
  exits,
  sleeps_then_exits,
  rests_after_rendezvous,
  backs_off_in_shutdown,
  handles_pools_error,
  leaves_sleep,
  leaves_listener,
  leaves_stuck_process,
  leaves_working_leftover,
  leaves_delayed_upload,
  // It finishes, but its own exit does not show that.
  hangs_in_shutdown,
  says_done_and_hangs,
  says_done_and_crashes,
  passes_on_childs_crash_after_done,
  // It has finished or not, depending on the others.
  waits_for_mesh,
  waits_for_mesh_in_pool,
  // It fails.
  fails,
  is_killed,
  raises_and_hangs,
  aborts_mpi,
  skips_mpi_finalize,
  loses_its_launchers_rank,
  sibling_fails_after_done,
  next_command_fails_after_done,
  leftover_fails,
  fails_after_rendezvous,
  pools_task_raises,
  leaves_on_sigterm,
  leaves_early,
  // It never ends.
  deadlocks,
  spins_in_shutdown,
  retries_for_ever,
  leaves_endless_work,
};

inline constexpr Fate kLastExiting = Fate::leaves_delayed_upload;
inline constexpr Fate kLastHealthy = Fate::passes_on_childs_crash_after_done;

/// The job's, where this fault is the first.
inline int status_of(Fate fault) {
  switch (fault) {
    case Fate::fails:
    case Fate::leftover_fails:
    case Fate::fails_after_rendezvous:
      return 7;
    case Fate::is_killed:
      return 137;
    case Fate::aborts_mpi:
      return 9;
    case Fate::loses_its_launchers_rank:
      return 139;
    case Fate::leaves_on_sigterm:
      return 75;
    default:
      return 1;
  }
}

}  // namespace tpurun::simulation
