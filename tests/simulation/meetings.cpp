// The modelled workers' side of tpurun's barrier, of MPI's start-up and of the runtime's groups.
#include <algorithm>
#include <utility>

#include "runtime/wire.h"
#include "tests/simulation/world.h"

namespace tpurun::simulation {

void World::come_to_meeting(TaskId rank) {
  Worker& w = worker(rank);
  if (!w.alive || w.stopped) return;
  w.has_come = w.is_waiting = true;
  show(rank, {{.pid = 100}});
  if (meeting == Meeting::barrier) report(w.host, Called{rank, 0, {"barrier"}});
  if (meeting == Meeting::group)
    report(w.host, Called{rank,
                          0,
                          {"join", wire::kWorld, std::to_string(number(rank)), std::to_string(workers.size()),
                           "", "contact"}});
  if (meeting != Meeting::mpi_barrier) return;
  report(w.host, MpiCalled{rank, MpiCalled::Kind::init});
  report(w.host, MpiCalled{rank, MpiCalled::Kind::barrier, 0, {{"key", "value"}}});
}

void World::leave_meeting(TaskId rank) {
  met_too_early = met_too_early || !std::ranges::all_of(workers, &Worker::has_come);
  if (!std::exchange(worker(rank).is_waiting, false) || !worker(rank).alive) return;
  show(rank, {{.pid = 100, .busy = true}});
  work(rank);
}

void World::hear(const Reply& reply) {
  if (reply.fields.at(0) == "ok") leave_meeting(reply.task);
  if (reply.fields.at(0) == "error") fail_as_echo(reply.task, reply.fields.at(1));
}

/// Some see the peer's socket close. The others wait, and only tpurun can tell them.
void World::block_in_group(TaskId rank) {
  const Worker& w = worker(rank);
  if (!w.has_come || w.is_waiting || !w.at_work || w.exited) return;
  const bool sees_it = meeting_dice.one_in(2) || std::ranges::none_of(workers, &Worker::failed);
  const Strings waits{"wait", wire::kCollectiveLane, "1", "all_reduce #1", "", ""};
  report(w.host,
         Called{rank, 0, sees_it ? Strings{"fail", "all_reduce #1 lost its peer: it has gone"} : waits});
}

}  // namespace tpurun::simulation
