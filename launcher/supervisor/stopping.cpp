// Stopping: SIGTERM, then SIGKILL, then the agents are told to quit. Every step has a deadline, so
// neither a process that cannot be killed nor a host that is cut off holds tpurun.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "launcher/protocol/container.h"
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kAfterKill = 2s;
constexpr Duration kAfterQuitInHurry = 1s;

/// Kills the tasks whose time is up. Returns whether any is still worth waiting for.
bool press_tasks(Job& job) {
  bool waiting = false;
  for (TaskState& task : job.tasks) {
    if (!task.alive() || !task.kill_at || !job.host(task.host).reachable()) continue;
    // JAX and TensorFlow catch SIGTERM in order to checkpoint, which is only of use to a healthy job.
    if (task.reached(Milestone::Kind::ignores_stop) && !job.may_checkpoint && !job.verdict_held_until)
      task.kill_at = std::min(*task.kill_at, job.now);
    if (!task.killed && job.due(*task.kill_at)) {
      task.killed = true;
      job.send(task.host, Stop{task.id, true});
    }
    // Without a verdict, what a silent host has yet to say could still turn a success into a failure.
    const bool unheard = !job.verdict && job.host(task.host).link == LinkState::quiet;
    if (!job.due(*task.kill_at + kAfterKill) || unheard) waiting = true;
  }
  return waiting;
}

void begin_closing(Job& job) {
  job.enter(Phase::closing);
  for (int i = 0; i < job.host_count(); ++i) {
    if (job.host(i).link == LinkState::dialing) {
      job.host(i).link = LinkState::closed;
      job.actions.emplace_back(HangUp{i});
    }
    job.send(i, Quit{});
  }
}

void finish_closing(Job& job) {
  if (awaits_cloud(job)) return;
  const bool all_closed = std::ranges::none_of(job.hosts, &HostState::reachable);
  if (!all_closed &&
      !job.due(job.phase_began + (job.hurry ? kAfterQuitInHurry : kAfterQuit + removal_time(job.plan))))
    return;
  Strings unheard;
  for (int i = 0; i < job.host_count(); ++i) {
    if (!job.host(i).reachable()) continue;
    unheard.push_back(job.host_name(i));
    job.host(i).link = LinkState::lost;
    job.actions.emplace_back(HangUp{i});
  }
  if (!unheard.empty()) {
    job.warn({"unconfirmed-stop", std::nullopt, unheard.front(),
              fmt::format("{} did not confirm that nothing is left; an agent stops its workers by itself "
                          "after {} without tpurun",
                          join_some(unheard), format_duration(job.plan.timeouts.host))});
  }
  job.enter(Phase::done);
  job.actions.emplace_back(Done{});
}

}  // namespace

void stop_all(Job& job, Duration patience) {
  if (job.phase >= Phase::stopping) return;
  job.enter(Phase::stopping);
  std::set<int> hosts;
  for (TaskState& task : job.tasks) {
    if (!task.alive() || task.kill_at) continue;
    task.kill_at = job.now + patience;
    hosts.insert(task.host);
  }
  for (const int host : hosts) job.send(host, Stop{});
}

void stop_task(Job& job, TaskState& task) {
  if (!task.alive() || task.kill_at) return;
  task.kill_at = job.now + job.plan.timeouts.kill;
  job.send(task.host, Stop{task.id});
}

void advance_stopping(Job& job) {
  if (job.phase < Phase::closing) {
    const bool waiting = press_tasks(job);
    if (job.phase < Phase::stopping || (waiting && !job.hurry)) return;
    if (!job.verdict && (job.failing_since || !conclude_finished_job(job))) return;
    begin_closing(job);
  }
  if (job.phase == Phase::closing) finish_closing(job);
}

}  // namespace tpurun::supervision
