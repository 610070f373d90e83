// A task of a process pool that raises prints nothing, and its process lives on. If the other tasks wait for
// it, the job hangs without a traceback. The exception is the cause once the program has had `finish.linger`
// in which to deal with it, and has only waited for the pool.
#include <algorithm>

#include "launcher/diagnosis/evidence.h"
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

std::optional<Suspect> find_pool_failure(const Job& job, Clerk& clerk, const TaskState& task) {
  const auto failure = std::ranges::find_if(task.pool_failures, [&](const auto& each) {
    return each.what.is_awaited && task.has_process(each.what.pid);
  });
  if (failure == task.pool_failures.end() || task.kill_at || job.unheard_since) return std::nullopt;
  Time all_idle = failure->at;
  for (const TaskState& worker : job.workers()) {
    if (worker.running() || worker.id == task.id) all_idle = std::max(all_idle, worker.idle.end(0ms));
  }
  if (!clerk.due(all_idle + job.plan.finish.linger)) return std::nullopt;
  return suspect_pool(job, task, *failure);
}

}  // namespace tpurun::supervision
