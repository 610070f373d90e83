// The ways in which a rank fails an MPI job while its status says nothing.
#include <fmt/format.h>

#include <set>

#include "launcher/supervisor/policies/suspects.h"

namespace tpurun::supervision {
namespace {

using Call = MpiCalled::Kind;

/// A script's own status says more, and usually follows at once.
constexpr Duration kWaitForStatus = 1s;
constexpr const char* kUnservedHint =
    "tpurun speaks PMI-1, as MPICH and Open MPI 4 do. For an MPI that needs PMIx, such as Open MPI 5, run "
    "its own "
    "mpirun with `launch: chief`. If this is no MPI job, name its `framework`";

Suspect failure(const Job& job, const TaskState& task, Time at, Problem kind, const std::string& what,
                const char* hint) {
  Finding finding = job.finding(kind, task, job.name_of(task) + " " + what, hint);
  finding.deed = what;
  return {Suspect::Order::error, at, task.id, {.code = exit_status::kFailed}, std::move(finding)};
}

std::optional<Suspect> judge_call(const Job& job, Clerk& clerk, const TaskState& task, const MpiCalled& call,
                                  Time at) {
  if (call.kind == Call::unserved)
    return failure(job, task, at, Problem::mpi_unserved,
                   "runs an MPI that tpurun cannot serve, so each rank would be a world of its own",
                   kUnservedHint);
  if (call.kind == Call::abort) {
    const int code = (call.code & 255) != 0 ? call.code & 255 : exit_status::kFailed;
    // MPICH 4.2 crashes within its own abort, which says nothing about the cause.
    const size_t crash = call.tail.find("Caught signal", call.tail.find("Abort("));
    const std::string tail = call.tail.substr(0, crash);
    // MPI aborts by itself when a peer has gone, and says so somewhere in a long stack of errors.
    Suspect found =
        suspect(job, task, at, {.code = code}, fmt::format("called MPI_Abort with the code {}", call.code),
                join(last_lines(tail, 24), "\n"), tail);
    found.finding.kind = Problem::mpi_abort;
    return found;
  }
  if (task.exited_badly() || (!task.exit && !clerk.due(at + (job.failing_since ? 0ms : kWaitForStatus))))
    return std::nullopt;
  Suspect found =
      failure(job, task, at, Problem::mpi_no_finalize,
              task.exit ? "exited 0 without calling MPI_Finalize"
                        : "ran an MPI program that ended without calling MPI_Finalize",
              "the other ranks would wait for it for ever; call MPI_Finalize on every path, or MPI_Abort");
  found.finding.evidence = lines_that_matter(call.tail);
  return found;
}

}  // namespace

std::optional<Suspect> find_mpi_failure(const Job& job, Clerk& clerk, const TaskState& task) {
  const auto& call = task.mpi_failure;
  if (!call) return std::nullopt;
  std::optional<Suspect> found = judge_call(job, clerk, task, call->what, call->at);
  if (found) found->is_excused = is_excused(job, call->what.done);
  return found;
}

std::optional<Suspect> find_absence_from_mpi(const Job& job, const TaskState& task) {
  if (!task.exited_ok() || !task.empty) return std::nullopt;
  if (const std::set<TaskId>& waiting = job.meetings.at_mpi_barrier;
      !waiting.empty() && !waiting.contains(task.id)) {
    Ranks ranks;
    std::ranges::transform(waiting, std::back_inserter(ranks), rank_of);
    return failure(
        job, task, task.exited_at, Problem::left_early,
        fmt::format("exited 0, and left {} waiting in MPI_Init", name_ranks(ranks)),
        "every rank must start the same MPI programs; if they are no MPI job, name their `framework`");
  }
  const Frameworks& chosen = job.plan.frameworks;
  const bool is_only_mpi =
      chosen.mpi && !chosen.automatic && !chosen.torch && !chosen.xla && !chosen.jax && !chosen.tensorflow;
  if (!is_only_mpi || task.uses_mpi || job.layout.world_size == 1 || !job.plan.starts_each_rank())
    return std::nullopt;
  return failure(job, task, task.exited_at, Problem::mpi_unserved,
                 "exited 0 without ever having joined the MPI job", kUnservedHint);
}

void warn_of_unserved_mpi(const Job& job, Clerk& clerk) {
  const auto ran_alone = [](const TaskState& worker) {
    return worker.reached(Milestone::Kind::loaded_mpi) && !worker.has_joined();
  };
  if (job.layout.world_size == 1 || !job.plan.frameworks.any() || !job.plan.starts_each_rank() ||
      !all_of(job.workers(), ran_alone))
    return;
  clerk.warn(
      {.kind = Problem::mpi_unserved,
       .message = fmt::format("the {} ranks ran MPI programs that never met, so each was a world of its own",
                              job.layout.world_size),
       .hint = kUnservedHint});
}

}  // namespace tpurun::supervision
