// The time in which a host was not heard counts neither as idleness nor as the age of evidence.

#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

/// The silence was only noticed after a while, and what the host kept back is still on its way.
Duration unheard_for(const Job& job) {
  return job.now - job.unheard_since.value_or(job.now) + leases_of(job.plan).slack();
}

}  // namespace

void discount_unheard_time(Job& job) {
  if (has(job.hosts, LinkState::quiet, &HostState::link)) {
    job.unheard_since = job.unheard_since.value_or(job.now);
    return;
  }
  if (!job.unheard_since) return;
  const Duration unheard = unheard_for(job);
  job.unheard_since.reset();
  job.all_heard_since = job.now;
  for (HostState& host : job.hosts) host.got_on_at = std::min(host.got_on_at + unheard, job.now);
  for (auto& [rank, record] : job.records) {
    if (record.what.awaited) record.waiting_since = std::min(record.waiting_since + unheard, job.now);
  }
  for (TaskState& task : job.tasks) {
    for (Spell* spell :
         {&task.idle, &task.motionless, &task.silent, &task.without_heartbeat, &task.leftovers_idle}) {
      if (spell->since) spell->since = std::min(*spell->since + unheard, job.now);
    }
  }
}

/// A child's failure explains an exit that follows soon, and the report of that exit may have been held up.
void keep_evidence_fresh(Job& job, int host) {
  const Duration unheard = unheard_for(job);
  const auto postpone = [&](Time& time) { time = std::min(time + unheard, job.now); };
  for (TaskState& task : job.tasks) {
    if (task.host != host || task.exit) continue;
    for (auto& child : task.failed_children) postpone(child.at);
    for (auto& error : task.child_errors) postpone(error.at);
    if (task.done_failure) postpone(task.done_failure->at);
    if (task.python_failure && !task.python_failure->what.own) postpone(task.python_failure->at);
  }
}

}  // namespace tpurun::supervision
