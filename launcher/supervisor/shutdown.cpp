// A Python whose main program has ended, and whose interpreter idles in its shutdown.
//
// If only an untimed wait holds it, that wait is ended, and the process exits with its own status.
// A thread that sleeps or is on the network may still be working, and is left alone.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

/// Its peers must be there too: one of them may be what it waits for.
bool is_in_shutdown(const TaskState& worker) {
  const auto& processes = worker.activity.processes;
  return std::ranges::any_of(processes, [&](const ProcessView& process) {
    return process.main_ended && std::ranges::all_of(processes, [&](const ProcessView& other) {
             return other.main_ended || other.peer_group == 0 || other.peer_group != process.peer_group;
           });
  });
}

void act_on_holder(Job& job, TaskState& worker, const Held& held) {
  Finding finding = job.finding("hung-shutdown", worker,
                                fmt::format("the main program of {} has ended, but Python is held by {}",
                                            job.name_of(worker), held.holder),
                                "end that thread or handler, or make it a daemon thread");
  if (held.untimed && job.plan.finish.when == Finish::When::all && !worker.hangs_after_failure()) {
    finding.notes.emplace_back("`finish.when: all` accepts only every worker's own exit");
    return job.end(Outcome::stalled, exit_status::kTimedOut, finding);
  }
  if (held.untimed) job.send(worker.host, Nudge{worker.id, true});
  if (!job.first_time(fmt::format("held {} {}", held.untimed, held.holder))) return;
  finding.notes.emplace_back(held.untimed ? "nothing can end that wait, so tpurun does"
                                          : "it may still be working, so it is left alone");
  job.warn(std::move(finding));
}

}  // namespace

void watch_for_hung_shutdown(Job& job) {
  if (!std::ranges::all_of(
          job.workers(), [](const TaskState& worker) { return !worker.running() || is_in_shutdown(worker); }))
    return;
  for (TaskState& worker : job.workers()) {
    const std::optional<Held> held = std::exchange(worker.held, std::nullopt);
    if (!worker.running() || job.verdict) continue;
    if (held) act_on_holder(job, worker, *held);
    const Time ended = std::max(worker.python_success ? worker.python_success->at : Time{}, worker.nudged_at);
    if (!job.due(worker.idle.end(job.plan.finish.linger, ended))) continue;
    worker.nudged_at = job.now;
    job.due(job.now + job.plan.finish.linger);
    job.send(worker.host, Nudge{worker.id});
  }
}

}  // namespace tpurun::supervision
