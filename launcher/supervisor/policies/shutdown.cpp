// A Python whose main program has ended, and whose interpreter stays in its shutdown.
//
// If only an untimed wait holds it, that wait is ended, and the process exits with its own status. A thread
// that sleeps or is on the network may still be working. It is named, and gets `finish.limit`.
#include <fmt/core.h>

#include <map>

#include "launcher/supervisor/policies/suspects.h"

namespace tpurun::supervision {
namespace {

constexpr const char* kHint = "end that thread or handler, or make it a daemon thread";

/// Its peers must be there too: one of them may be what it waits for.
bool is_in_shutdown(const TaskState& worker) {
  const auto& processes = worker.activity.processes;
  return any_of(processes, [&](const ProcessView& process) {
    return process.main_ended && all_of(processes, [&](const ProcessView& other) {
             return other.main_ended || other.peer_group == 0 || other.peer_group != process.peer_group;
           });
  });
}

Findings act_on_holder(const Job& job, Clerk& clerk, const TaskState& worker, const Held& held) {
  const std::string message = fmt::format("the main program of {} has ended, but Python is held by {}",
                                          job.name_of(worker), held.holder);
  Finding finding = job.finding(Problem::hung_shutdown, worker, message, kHint);
  if (held.untimed && job.accepts_only_exits() && !worker.hangs_after_failure()) {
    finding.notes.emplace_back("`finish.when: all` accepts only every worker's own exit");
    return found(Outcome::stalled, finding);
  }
  if (held.untimed) clerk.send(worker.host, Nudge{worker.id, true});
  if (!clerk.first_time(fmt::format("held {} {}", held.untimed, held.untimed ? held.holder : ""))) return {};
  finding.notes.emplace_back(held.untimed ? "nothing can end that wait, so tpurun does"
                                          : "it may still be working, so it is left alone for now");
  clerk.warn(std::move(finding));
  return {};
}

/// The limit counts from the last main program's end, since an earlier one may be waiting for it.
Findings check_limit(const Job& job, Clerk& clerk) {
  Time all_ended{};
  const TaskState* held = nullptr;
  for (const TaskState& worker : job.workers()) {
    if (worker.exit && !worker.exit->stopped) all_ended = std::max(all_ended, worker.exited_at);
    if (!worker.running()) continue;
    all_ended = std::max(all_ended, std::min(worker.only_shuts_down.end(0ms), done_since(job, worker)));
    // One that is idle in a job that is declared finished is about to go by that rule.
    const bool will_go = worker.idle.since && (job.declared || done_since(job, worker) < kNever);
    if (held == nullptr && worker.only_shuts_down.since && !will_go) held = &worker;
  }
  if (held == nullptr || !clerk.due(all_ended + job.plan.finish.limit)) return {};
  const auto& python = held->python_failure;
  if (python && held->hangs_after_failure() && !is_excused(job, *held, *python))
    return found(fault_of(suspect_python(job, *held, *python)));
  const std::string holder = held->held ? ", held by " + held->held->what.holder + "," : "";
  return exceeds_limit(job, *held, "was still in Python's shutdown" + holder, "its main program had ended",
                       "raise `finish.limit` if that is real work, or have the main program wait for it");
}

class ShutdownPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    const auto may_work = [&](const TaskState& worker) {
      return worker.running() && !is_in_shutdown(worker) && done_since(job, worker) >= kNever;
    };
    const bool all_have_ended = none_of(job.workers(), may_work);
    for (const TaskState& worker : job.workers()) {
      if (!worker.running() || !is_in_shutdown(worker)) {
        nudgings_.erase(worker.id);
        continue;
      }
      // The pause counts from now, since the worker may have been idle long before its main program ended.
      Nudging& nudging = nudgings_.try_emplace(worker.id, job.now).first->second;
      if (!all_have_ended && !job.declared && done_since(job, worker) >= kNever) continue;
      if (worker.held && worker.held->at >= nudging.at && std::exchange(nudging.awaits_answer, false)) {
        Findings findings = act_on_holder(job, clerk, worker, worker.held->what);
        if (!findings.faults.empty()) return findings;
      }
      const Time ended = std::max(worker.python_success ? worker.python_success->at : Time{}, nudging.at);
      if (!clerk.due(worker.idle.end(std::max(job.plan.finish.linger, kShortestPause), ended))) continue;
      nudging = {job.now, true};
      clerk.due(job.now + std::max(job.plan.finish.linger, kShortestPause));
      clerk.send(worker.host, Nudge{worker.id});
    }
    return check_limit(job, clerk);
  }

 private:
  static constexpr Duration kShortestPause = 500ms;
  struct Nudging {
    Time at{};
    bool awaits_answer = false;
  };
  std::map<TaskId, Nudging> nudgings_;
};

}  // namespace

PolicyPtr shutdown_policy() { return std::make_unique<ShutdownPolicy>(); }

}  // namespace tpurun::supervision
