// MPI jobs: the barriers of their start-up, and the ways in which a rank fails one while its status says
// nothing.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "launcher/diagnosis/evidence.h"
#include "launcher/supervisor/policies.h"
#include "launcher/supervisor/suspects.h"

namespace tpurun::supervision {
namespace {

using Kind = MpiCalled::Kind;

/// An entry has 2 KiB at most, so these fit into a frame.
constexpr size_t kEntriesInAShare = 4096;
/// A script's own status says more, and usually follows at once.
constexpr Duration kWaitForStatus = 1s;
constexpr const char* kUnservedHint =
    "tpurun speaks PMI-1, as MPICH and Open MPI 4 do. For an MPI that needs PMIx, such as Open MPI 5, run "
    "its own "
    "mpirun with `launch: chief`. If this is no MPI job, name its `framework`";

void release_barrier(Job& job) {
  job.meetings.at_mpi_barrier.clear();
  const std::vector<MpiEntry> entries = std::exchange(job.meetings.mpi_entries, {});
  for (std::span<const MpiEntry> rest = entries;;) {
    const auto part = rest.first(std::min(rest.size(), kEntriesInAShare));
    rest = rest.subspan(part.size());
    for (int host = 0; host < job.host_count(); ++host)
      job.send(host, MpiShare{{part.begin(), part.end()}, rest.empty()});
    if (rest.empty()) return;
  }
}

Suspect failure(const Job& job, const TaskState& task, Time at, const char* kind, const std::string& what,
                const char* hint) {
  return {Suspect::Order::error,
          at,
          task.id,
          {.code = exit_status::kFailed},
          job.finding(kind, task, job.name_of(task) + " " + what, hint)};
}

/// A PyTorch program may import mpi4py, and meet its peers in another way.
bool is_meant_as_mpi_job(const Job& job, const TaskState& task) {
  const Frameworks& chosen = job.plan.frameworks;
  const bool has_other_way = task.has_joined() || task.reached(Milestone::Kind::imported_torch);
  return job.layout.world_size > 1 && job.plan.starts_each_rank() &&
         (chosen.mpi || (chosen.automatic && !has_other_way));
}

std::optional<Suspect> judge_call(Job& job, const TaskState& task, const MpiCalled& call, Time at) {
  if (call.kind == Kind::unserved)
    return failure(job, task, at, "mpi-unserved",
                   "runs an MPI that tpurun cannot serve, so each rank would be a world of its own",
                   kUnservedHint);
  if (call.kind == Kind::abort) {
    const int code = (call.code & 255) != 0 ? call.code & 255 : exit_status::kFailed;
    // MPI aborts by itself when a peer has gone, and says so somewhere in a long stack of errors.
    Suspect found =
        suspect(job, task, at, {.code = code}, fmt::format("called MPI_Abort with the code {}", call.code),
                join(last_lines(call.tail, 24), "\n"), call.tail);
    found.finding.kind = "mpi-abort";
    return found;
  }
  if (task.exited_badly() || (!task.exit && !job.due(at + (job.failing_since ? 0ms : kWaitForStatus))))
    return std::nullopt;
  Suspect found =
      failure(job, task, at, "mpi-no-finalize",
              task.exit ? "exited 0 without calling MPI_Finalize"
                        : "ran an MPI program that ended without calling MPI_Finalize",
              "the other ranks would wait for it for ever; call MPI_Finalize on every path, or MPI_Abort");
  found.finding.evidence = lines_that_matter(call.tail);
  return found;
}

}  // namespace

void on_mpi_call(Job& job, TaskState& task, const MpiCalled& call) {
  if (task.service != nullptr || (call.kind == Kind::unserved && !is_meant_as_mpi_job(job, task))) return;
  if (call.kind == Kind::init) task.uses_mpi = true;
  if (call.kind > Kind::barrier && !task.mpi_failure) task.mpi_failure = {call, job.now};
  if (call.kind != Kind::barrier) return;
  Meetings& meetings = job.meetings;
  if (meetings.at_mpi_barrier.empty()) meetings.mpi_barrier_since = job.now;
  if (!meetings.at_mpi_barrier.insert(task.id).second) return;
  meetings.mpi_entries.insert(meetings.mpi_entries.end(), call.entries.begin(), call.entries.end());
  if (std::cmp_equal(meetings.at_mpi_barrier.size(), job.layout.world_size)) release_barrier(job);
}

std::optional<Suspect> find_mpi_failure(Job& job, const TaskState& task) {
  if (task.mpi_failure) return judge_call(job, task, task.mpi_failure->what, task.mpi_failure->at);
  if (!task.exited_ok() || !task.empty) return std::nullopt;
  if (const std::set<TaskId>& waiting = job.meetings.at_mpi_barrier;
      !waiting.empty() && !waiting.contains(task.id)) {
    return failure(
        job, task, task.exited_at, "left-early",
        fmt::format("exited 0, and left {} waiting in MPI_Init",
                    name_ranks({waiting.begin(), waiting.end()})),
        "every rank must start the same MPI programs; if they are no MPI job, name their `framework`");
  }
  const Frameworks& chosen = job.plan.frameworks;
  const bool is_only_mpi =
      chosen.mpi && !chosen.automatic && !chosen.torch && !chosen.xla && !chosen.jax && !chosen.tensorflow;
  if (!is_only_mpi || task.uses_mpi || job.layout.world_size == 1 || !job.plan.starts_each_rank())
    return std::nullopt;
  return failure(job, task, task.exited_at, "mpi-unserved", "exited 0 without ever having joined the MPI job",
                 kUnservedHint);
}

void warn_of_unserved_mpi(Job& job) {
  const auto ran_alone = [](const TaskState& worker) {
    return worker.reached(Milestone::Kind::loaded_mpi) && !worker.has_joined();
  };
  if (job.layout.world_size == 1 || !job.plan.frameworks.any() || !job.plan.starts_each_rank() ||
      !std::ranges::all_of(job.workers(), ran_alone))
    return;
  job.warn(
      {.kind = "mpi-unserved",
       .message = fmt::format("the {} ranks ran MPI programs that never met, so each was a world of its own",
                              job.layout.world_size),
       .hint = kUnservedHint});
}

}  // namespace tpurun::supervision
