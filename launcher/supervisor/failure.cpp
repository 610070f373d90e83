// Failure: the first one stops the rest and gives the exit status.
#include <fmt/core.h>

#include "launcher/diagnosis/evidence.h"
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {

void watch_for_failure(Job& job) {
  for (int i = 0; i < job.host_count(); ++i) {
    const auto& trouble = job.host(i).trouble;
    if (!trouble) continue;
    job.decide(Outcome::host_lost, exit_status::kHostLost,
               Finding{"host-lost", std::nullopt, job.host_name(i),
                       fmt::format("{} was lost: {}", job.host_name(i), trouble->reason),
                       "check the host, and run the job again"});
    return stop_all(job, job.plan.timeouts.kill);
  }
  const TaskState* first = nullptr;
  for (const TaskState& task : job.tasks) {
    if (task.exited_badly() && (first == nullptr || task.exited_at < first->exited_at)) first = &task;
  }
  if (first == nullptr || !first->exit) return;
  Finding cause = job.finding(first->exit->status.signal != 0 ? "signal" : "exit", *first,
                              job.name_of(*first) + " " + describe_exit(*first->exit));
  cause.evidence = last_lines(first->exit->tail, 10);
  job.decide(Outcome::failed, first->exit->status.as_exit_code(), cause);
  stop_all(job, job.plan.timeouts.kill);
}

}  // namespace tpurun::supervision
