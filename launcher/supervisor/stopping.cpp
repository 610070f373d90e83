// Stopping: SIGTERM, then SIGKILL, then the agents are told to quit. Every step has a deadline, so
// neither a process that cannot be killed nor a host that is cut off holds tpurun.
#include <fmt/core.h>

#include <set>

#include "launcher/protocol/container.h"
#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kAfterKill = 2s;
constexpr Duration kAfterQuitInHurry = 1s;

/// The scheduler's own signal may still be on its way to a host for this long, and the workers should get
/// only one.
constexpr Duration kSchedulerSignalsWithin = 2s;

bool awaits_schedulers_signal(const Job& job, Clerk& clerk) {
  if (!job.verdict || job.verdict->kind() != Problem::cancelled || job.hurry) return false;
  return job.plan.provider().runs_agents && job.any_worker_runs() &&
         !clerk.due(job.verdict->at() + kSchedulerSignalsWithin);
}

/// The time between SIGTERM and SIGKILL.
Duration patience_of(const Job& job) {
  const Problem kind = job.verdict ? job.verdict->kind() : Problem::none;
  const bool has_grace = kind == Problem::job_timeout || kind == Problem::cancelled ||
                         kind == Problem::terminated ||
                         (kind == Problem::interrupted && job.stop_requested) || job.hosts_are_gone;
  return has_grace ? job.plan.timeouts.grace : job.plan.timeouts.kill;
}

void begin_closing(Job& job, Clerk& clerk) {
  job.enter(Phase::closing);
  for (int i = 0; i < job.host_count(); ++i) {
    if (job.host(i).link == LinkState::dialing) {
      job.host(i).link = LinkState::closed;
      clerk.act(HangUp{i});
    }
    clerk.send(i, Quit{});
  }
}

void finish_closing(Job& job, Clerk& clerk) {
  const bool all_closed = none_of(job.hosts, &HostState::reachable);
  const Duration patience = job.hurry ? kAfterQuitInHurry : kAfterQuit + removal_time(job.plan);
  if (!all_closed && !clerk.due(job.phase_began + patience)) return;
  Strings unheard;
  for (int i = 0; i < job.host_count(); ++i) {
    if (!job.host(i).reachable()) continue;
    unheard.push_back(job.host_name(i));
    job.host(i).link = LinkState::lost;
    job.host(i).stopped_by = job.now + stopping_lease(job.plan);
    clerk.act(HangUp{i});
  }
  if (!unheard.empty()) {
    clerk.warn({Problem::unconfirmed_stop, std::nullopt, unheard.front(),
                fmt::format("{} did not confirm that nothing is left; an agent stops its workers by itself "
                            "after {} without tpurun",
                            join_some(unheard), format_duration(job.plan.timeouts.host))});
  }
  job.enter(Phase::over);
  clerk.act(Over{});
}

}  // namespace

bool may_checkpoint(const Job& job) {
  if (!job.verdict) return false;
  const Outcome outcome = job.verdict->outcome();
  return outcome == Outcome::interrupted || outcome == Outcome::timed_out || outcome == Outcome::preempted ||
         job.hosts_are_gone;
}

void stop_all(Job& job, Clerk& clerk) {
  if (job.phase >= Phase::stopping || awaits_schedulers_signal(job, clerk)) return;
  job.enter(Phase::stopping);
  std::set<int> hosts;
  for (TaskState& task : job.tasks) {
    if (!task.alive() || task.kill_at) continue;
    task.kill_at = job.now + patience_of(job);
    hosts.insert(task.host);
  }
  for (const int host : hosts) clerk.send(host, Stop{});
}

void stop_task(Job& job, Clerk& clerk, TaskState& task) {
  if (!task.alive() || task.kill_at) return;
  task.kill_at = job.now + job.plan.timeouts.kill;
  clerk.send(task.host, Stop{task.id});
}

void press_tasks(Job& job, Clerk& clerk) {
  if (job.phase >= Phase::closing) return;
  bool is_waiting = false;
  for (TaskState& task : job.tasks) {
    if (!task.alive() || !task.kill_at || !job.host(task.host).reachable()) continue;
    // JAX and TensorFlow catch SIGTERM in order to checkpoint, which is only of use to a healthy job.
    if (task.reached(Milestone::Kind::ignores_stop) && !may_checkpoint(job) && !job.verdict_held_until)
      task.kill_at = std::min(*task.kill_at, job.now);
    if (job.skips_grace && job.verdict) task.kill_at = std::min(*task.kill_at, job.now);
    if (!task.killed && clerk.due(*task.kill_at)) {
      task.killed = true;
      clerk.send(task.host, Stop{task.id, true});
    }
    // Without a verdict, what a silent host has yet to say could still turn a success into a failure.
    const bool is_unheard = !job.verdict && job.host(task.host).link == LinkState::quiet;
    if (!clerk.due(*task.kill_at + kAfterKill) || is_unheard) is_waiting = true;
  }
  if (job.phase == Phase::stopping && (!is_waiting || job.hurry) && !job.emptied_at) job.emptied_at = job.now;
}

void close_links(Job& job, Clerk& clerk) {
  // An agent that has quit can no longer tell of a notice.
  if (job.verdict_held_until) return;
  if (job.phase == Phase::stopping && job.emptied_at && job.verdict) begin_closing(job, clerk);
  if (job.phase == Phase::closing) finish_closing(job, clerk);
}

}  // namespace tpurun::supervision
