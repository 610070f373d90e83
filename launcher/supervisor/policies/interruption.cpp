// Ending a job that has neither finished nor failed: on a signal to tpurun, or at `timeouts.job`.
#include <csignal>

#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/policies/tangle.h"

namespace tpurun::supervision {
namespace {

class InterruptionPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    if (std::optional<Fault> cancellation = find_cancellation(job)) return found(std::move(*cancellation));
    // Once the work is over, a signal only cuts short the wait for the results.
    const bool is_work_over = job.phase > Phase::running;
    if (job.stop_signal && (!is_work_over || (job.emptied_at && !job.plan.outputs.empty()))) {
      Fault fault = interruption_by(*job.stop_signal, job.stop_requested);
      if (job.stop_signal == SIGINT && job.phase == Phase::running)
        fault.cause.notes = {"stopping the workers; Ctrl-C again kills them at once"};
      return found(std::move(fault));
    }
    if (!is_work_over && clerk.due(job.time_limit())) return time_out(job, clerk);
    return {};
  }

 private:
  /// A host that is slow to give its stacks does not add much to the job's time.
  static Findings time_out(const Job& job, Clerk& clerk) {
    constexpr Duration kForStacks = 6s;
    Fault fault = job_timeout(job.plan.timeouts);
    if (job.phase != Phase::running) return found(std::move(fault));
    // Not the last stacks, since a job that is sound may still save.
    const Time limit = std::max(job.time_limit(), job.phase_began);
    if (clerk.consult(Ask::For::stacks, limit) == nullptr && !clerk.due(limit + kForStacks)) return {};
    const Answers& stacks = clerk.answers_so_far(Ask::For::stacks);
    const Finding waits = describe_waits(job, &stacks).value_or(Finding{});
    if (!waits.message.empty()) fault.cause.notes.push_back(waits.message);
    fault.cause.evidence = evidence_of(job, stacks, waits.rank);
    return found(std::move(fault));
  }
};

}  // namespace

std::optional<Fault> find_cancellation(const Job& job) {
  // A scheduler signals tpurun too, and that may be heard before any agent's word.
  const bool by_own_signal =
      job.plan.provider().signals_job && job.stop_signal == SIGTERM && !job.stop_requested;
  if (!job.cancelled && !by_own_signal) return std::nullopt;
  return Fault{job.plan.provider().requeues ? Outcome::preempted : Outcome::interrupted,
               {.kind = Problem::cancelled,
                .message = "the job was sent SIGTERM, as " + job.plan.provider().name +
                           " does when it is cancelled, at its time limit and on preemption"},
               {.signal = SIGTERM}};
}

PolicyPtr interruption_policy() { return std::make_unique<InterruptionPolicy>(); }

}  // namespace tpurun::supervision
