// Workers that still run although their work is known to be over, by a declaration or by their own `done`.
// Idleness alone never makes a success. It only says when such a worker may go.
#include <fmt/core.h>

#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/policies/tangle.h"

namespace tpurun::supervision {
namespace {

/// A Python in its shutdown gets this long to say what holds it, so that the user is told.
constexpr Duration kForHolder = 2s;

/// Since when its work is known to be over.
Time released_at(const Job& job, const TaskState& worker) {
  return std::min(done_since(job, worker), job.declared ? job.declared->at : kNever);
}

/// A worker with a failure that is still to be judged is the failure policy's.
bool may_have_failed(const Job& job, const TaskState& worker) {
  const auto& python = worker.python_failure;
  const auto is_awaited = [](const Timed<PoolFailed>& failure) { return failure.what.is_awaited; };
  return (python && worker.hangs_after_failure() && !is_excused(job, worker, *python)) ||
         any_of(worker.pool_failures, is_awaited);
}

Time may_go_at(const Job& job, const TaskState& worker, Time last_member_exit) {
  if (may_have_failed(job, worker)) return kNever;
  Time released = released_at(job, worker);
  // A member's exit may be the very thing that the others in the rendezvous were waiting for.
  if (worker.has_joined()) released = std::max(released, last_member_exit);
  const bool owes_holder = worker.only_shuts_down.since && !worker.held;
  return worker.idle.end(job.plan.finish.linger + (owes_holder ? kForHolder : 0ms), released);
}

class FinishingPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    Time last_member_exit{};
    for (const TaskState& worker : job.workers()) {
      if (worker.exit && worker.has_joined()) last_member_exit = std::max(last_member_exit, worker.exited_at);
    }
    const auto is_server = [&](const TaskState& w) { return job.declared && job.role_of(w) == Role::ps; };
    const auto is_ready = [&](const TaskState& w) {
      return clerk.due(may_go_at(job, w, last_member_exit)) && !may_wait_for_accelerator(job, clerk, w);
    };
    // Ending one member of a rendezvous aborts those still at work, so they all go together.
    bool members_are_ready = true;
    bool all_are_ready = true;
    for (const TaskState& worker : job.workers()) {
      if (!worker.running() || is_server(worker) || is_ready(worker)) continue;
      all_are_ready = false;
      members_are_ready = members_are_ready && !worker.has_joined();
    }

    Dismissal dismissal;
    Ranks ranks;
    for (const TaskState& worker : job.workers()) {
      if (!worker.running()) continue;
      const bool goes =
          is_server(worker) ? all_are_ready : is_ready(worker) && (members_are_ready || !worker.has_joined());
      if (goes) {
        dismissal.workers.push_back({worker.rank(), job.declared ? Evidence::declared : Evidence::said_done,
                                     is_server(worker) ? Rest::serves_nobody : Rest::idle});
        ranks.push_back(worker.rank());
      } else if ((!worker.idle.since || on_accelerator_.contains(worker.id)) &&
                 clerk.due(released_at(job, worker) + job.plan.finish.limit)) {
        return exceeds_limit(job, worker, "was still busy", "the job had finished",
                             "raise `finish.limit` if that is real work, or have the command end it");
      }
    }
    if (ranks.empty()) return {};
    dismissal.notice = {
        .finding = {.message = fmt::format("stopping {}, with nothing left to do", name_ranks(ranks))}};
    return {.dismissals = {std::move(dismissal)}};
  }

 private:
  /// Such a worker looks idle, though it is at work.
  bool may_wait_for_accelerator(const Job& job, Clerk& clerk, const TaskState& worker) {
    if (!worker.opened || worker.only_shuts_down.since) return false;
    if (!looked_at_ ||
        (has_answers_ && clerk.due(*looked_at_ + std::max<Duration>(job.plan.finish.linger, 1s))))
      looked_at_ = job.now;
    const Answers* stacks = clerk.consult(Ask::For::stacks, *looked_at_);
    has_answers_ = stacks != nullptr;
    if (stacks == nullptr) return true;
    const Answer& answer = (*stacks)[static_cast<size_t>(worker.host)];
    const auto own = std::ranges::find(answer.tasks, worker.id, &TaskAnswer::task);
    const bool waits = own != answer.tasks.end() && any_of(own->stacks, [&](const ProcessStack& process) {
                         return sight(own->stacks, process.pid).waits_for_accelerator;
                       });
    waits ? void(on_accelerator_.insert(worker.id)) : void(on_accelerator_.erase(worker.id));
    if (waits) clerk.due(*looked_at_ + std::max<Duration>(job.plan.finish.linger, 1s));
    return waits;
  }

  std::optional<Time> looked_at_;
  bool has_answers_ = false;
  std::set<TaskId> on_accelerator_;
};

}  // namespace

Findings exceeds_limit(const Job& job, const TaskState& worker, const std::string& what, const char* since,
                       const char* hint) {
  const std::string message = fmt::format("{} {} {} after {}", job.name_of(worker), what,
                                          format_duration(job.plan.finish.limit), since);
  return found(Outcome::timed_out, job.finding(Problem::finish_limit, worker, message, hint));
}

PolicyPtr finishing_policy() { return std::make_unique<FinishingPolicy>(); }

}  // namespace tpurun::supervision
