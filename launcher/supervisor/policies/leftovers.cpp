// Leftovers: the processes that the workers' commands have left behind.
//
// Those that are provably inert go at once. Those that only serve, are stuck for good or go round in circles
// get `finish.linger`. Any other may be an upload that is about to begin, and is awaited for `finish.limit`.
#include <fmt/core.h>

#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/process_tree.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kNoticeAfter = 2s;

struct Parting {
  Time at = kNever;  ///< When the leftovers may be stopped, if they stay as they are.
  Rest rest = Rest::unknown;
  Strings awaited;  ///< The processes that may have work before them.
};

std::string name_of(const ProcessView& process) {
  return fmt::format("{} (pid {})", process.name, process.pid);
}

/// A shell loop that prints the same line again and again, such as a monitor. A pipe does not say who wrote
/// to it, so the loop must be all that is awaited.
bool goes_round_in_circles(const Activity& activity, const std::vector<const ProcessView*>& awaited) {
  if (!activity.repeating || !awaited.front()->is_shell) return false;
  return std::all_of(awaited.begin() + 1, awaited.end(), [&](const ProcessView* process) {
    return process->parent == awaited.front()->pid && process->name == "sleep";
  });
}

/// Since when the user has vouched for these processes.
Time released_at(const Job& job, const TaskState& worker, const std::vector<const ProcessView*>& awaited) {
  const auto has_said_done = [&](const ProcessView* process) { return is_excused(job, process->done); };
  if (all_of(awaited, has_said_done)) return worker.exited_at;
  // The chief's exit speaks for the others, and not for what the chief itself has left at work.
  if (!job.declared || (job.declared->is_chiefs_exit && worker.rank() == job.chief)) return kNever;
  return job.declared->at;
}

Parting parting_of(const Job& job, const TaskState& worker) {
  const Activity& activity = worker.activity;
  if (!activity.after_exit) return {};
  const std::map<int, Prospect> prospects = prospects_of(activity.processes);
  Prospect most = Prospect::nothing;
  std::vector<const ProcessView*> awaited;
  Parting parting;
  for (const ProcessView& process : activity.processes) {
    most = std::max(most, prospects.at(process.pid));
    if (prospects.at(process.pid) != Prospect::work) continue;
    awaited.push_back(&process);
    parting.awaited.push_back(name_of(process));
  }
  const auto& python = worker.python_failure;
  if (python && worker.hangs_after_failure() && !is_excused(job, worker, *python)) return parting;

  const Duration linger = job.plan.finish.linger;
  if (most == Prospect::nothing) return {job.now, Rest::inert};
  if (awaited.empty() || goes_round_in_circles(activity, awaited))
    return {worker.leftovers_idle.end(linger), Rest::stuck, parting.awaited};
  return {worker.idle.end(linger, released_at(job, worker, awaited)), Rest::idle, parting.awaited};
}

Notice name_leftovers(const Job& job, const Dismissal& dismissal) {
  Strings left;
  for (const Dismissal::Worker& each : dismissal.workers) {
    const TaskState& worker = job.worker(each.rank);
    const Strings names = mapped(worker.activity.processes, name_of);
    left.push_back(fmt::format("{} of {}", join_some(names), job.name_of(worker)));
  }
  return {Notice::Level::warning,
          job.finding(Problem::leftover, job.worker(dismissal.workers[0].rank),
                      "ending what the workers left behind, idle: " + join_some(left))};
}

class LeftoversPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    // One worker's leftover may serve another worker, or another's leftover. So they all go last, and
    // together.
    all_exited_.set(!job.any_worker_runs(), job.now);
    if (!all_exited_.since) return {};
    Dismissal dismissal;
    bool all_may_go = true;
    for (const TaskState& worker : job.workers()) {
      if (!worker.has_leftovers()) continue;
      const Parting parting = parting_of(job, worker);
      dismissal.workers.push_back({worker.rank(), evidence_of_exit(job, worker), parting.rest});
      // Without a process left, its agent is about to say so.
      if (clerk.due(parting.at) && !worker.activity.processes.empty()) continue;
      all_may_go = false;
      if (!parting.awaited.empty()) tell_of_waiting(job, clerk, worker, parting);
      if (parting.at >= kNever && clerk.due(all_exited_.end(job.plan.finish.limit))) {
        const std::string names = parting.awaited.empty() ? "a process" : join_some(parting.awaited);
        return exceeds_limit(
            job, worker, fmt::format("still had {} running", names), "the job had finished",
            "raise `finish.limit` if that is real work. If it is only a helper, have the command "
            "end it, or make it one of `services`");
      }
    }
    if (!all_may_go || dismissal.workers.empty()) return {};
    dismissal.notice = name_leftovers(job, dismissal);
    return {.dismissals = {std::move(dismissal)}};
  }

 private:
  void tell_of_waiting(const Job& job, Clerk& clerk, const TaskState& worker, const Parting& parting) const {
    if (!clerk.due(all_exited_.end(kNoticeAfter)) || !clerk.first_time("awaiting leftovers")) return;
    clerk.say(fmt::format("{} has exited, but left {} at work; waiting for up to {} (`finish.limit`)",
                          job.name_of(worker), join_some(parting.awaited),
                          format_duration(job.plan.finish.limit)));
  }

  Spell all_exited_;
};

}  // namespace

PolicyPtr leftovers_policy() { return std::make_unique<LeftoversPolicy>(); }

}  // namespace tpurun::supervision
