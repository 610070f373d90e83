// A task of a process pool that raises prints nothing, and its process lives on. If the other tasks wait for
// it, the job hangs without a traceback. The exception is the cause once the program has waited for the pool
// for `finish.linger`, and its other tasks are stuck or wait for their peers. Otherwise it explains a stall.
#include <fmt/core.h>

#include "launcher/supervisor/policies/suspects.h"

namespace tpurun::supervision {

Suspect suspect_pool(const Job& job, const TaskState& task, const Timed<PoolFailed>& failure) {
  const PoolFailed& pool = failure.what;
  Suspect found =
      suspect(job, task, failure.at, {.code = exit_status::kFailed},
              "has a process pool whose task raised " + headline_of(pool.error), pool.error, pool.traceback);
  found.finding.notes.emplace_back(
      "nothing had printed that exception: the program still waits for the pool");
  return found;
}

namespace {

std::optional<Suspect> find_awaited_pool(const Job& job, const TaskState& task) {
  const auto failure = std::ranges::find_if(task.pool_failures, [&](const auto& each) {
    return each.what.is_awaited && task.has_process(each.what.pid);
  });
  return failure != task.pool_failures.end() ? std::optional(suspect_pool(job, task, *failure))
                                             : std::nullopt;
}

}  // namespace

void explain_by_pool(const Job& job, Fault& fault) {
  for (const TaskState& worker : job.workers()) {
    const std::optional<Suspect> pool = find_awaited_pool(job, worker);
    if (pool && fault.outcome == Outcome::stalled) fault = fault_of(*pool);
  }
}

std::optional<Suspect> find_pool_failure(const Job& job, Clerk& clerk, const TaskState& task) {
  std::optional<Suspect> failure =
      task.kill_at || job.unheard_since ? std::nullopt : find_awaited_pool(job, task);
  if (!failure) return std::nullopt;
  Time all_idle = failure->at;
  for (const TaskState& worker : job.workers()) {
    if (worker.running() || worker.id == task.id) all_idle = std::max(all_idle, worker.waiting.end(0ms));
  }
  if (!clerk.due(all_idle + job.plan.finish.linger)) return std::nullopt;
  const auto may_end_its_task = [&](const ProcessView& process) {
    const bool waits_for_peers =
        process.in_mesh_call || process.idle_since_mesh_line || (process.engaged && task.has_joined());
    return process.python == Python::child && !process.rests_in_pool && !process.cannot_wake &&
           !waits_for_peers;
  };
  if (none_of(task.activity.processes, may_end_its_task)) return failure;
  if (clerk.first_time(fmt::format("pool of {}", number(task.id)))) {
    Finding warning =
        job.finding(Problem::crash_passed_over, task, failure->finding.message,
                    "the program may yet deal with that, so it only ends the job at `timeouts.stall`");
    warning.evidence = failure->finding.evidence;
    clerk.warn(std::move(warning));
  }
  return std::nullopt;
}

}  // namespace tpurun::supervision
