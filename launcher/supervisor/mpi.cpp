// The barriers of an MPI job's start-up.
#include <span>

#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

using Kind = MpiCalled::Kind;

/// An entry has 2 KiB at most, so these fit into a frame.
constexpr size_t kEntriesInAShare = 4096;

void release_barrier(Job& job, Clerk& clerk) {
  job.meetings.at_mpi_barrier.clear();
  const std::vector<MpiEntry> entries = std::exchange(job.meetings.mpi_entries, {});
  for (std::span<const MpiEntry> rest = entries;;) {
    const auto part = rest.first(std::min(rest.size(), kEntriesInAShare));
    rest = rest.subspan(part.size());
    for (int host = 0; host < job.host_count(); ++host)
      clerk.send(host, MpiShare{{part.begin(), part.end()}, rest.empty()});
    if (rest.empty()) return;
  }
}

/// A PyTorch program may import mpi4py, and meet its peers in another way.
bool is_meant_as_mpi_job(const Job& job, const TaskState& task) {
  const Frameworks& chosen = job.plan.frameworks;
  const bool has_other_way = task.has_joined() || task.reached(Milestone::Kind::imported_torch);
  return job.layout.world_size > 1 && job.plan.starts_each_rank() &&
         (chosen.mpi || (chosen.automatic && !has_other_way));
}

}  // namespace

void on_mpi_call(Job& job, Clerk& clerk, TaskState& task, const MpiCalled& call) {
  if (task.service != nullptr || (call.kind == Kind::unserved && !is_meant_as_mpi_job(job, task))) return;
  if (call.kind == Kind::init) task.uses_mpi = true;
  if (call.kind > Kind::barrier && !task.mpi_failure) task.mpi_failure = {call, job.now};
  if (call.kind != Kind::barrier) return;
  Meetings& meetings = job.meetings;
  if (meetings.at_mpi_barrier.empty()) meetings.mpi_barrier_since = job.now;
  if (!meetings.at_mpi_barrier.insert(task.id).second) return;
  append(meetings.mpi_entries, call.entries);
  if (std::cmp_equal(meetings.at_mpi_barrier.size(), job.layout.world_size)) release_barrier(job, clerk);
}

}  // namespace tpurun::supervision
