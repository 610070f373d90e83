// Ending a job that has neither finished nor failed: on a signal to tpurun, or at `timeouts.job`.
#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "launcher/protocol/requests.h"
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

/// `timeout` and its like signal the process and then its whole group, which is not a second Ctrl-C.
constexpr Duration kSameSignalWithin = 20ms;
constexpr Duration kSlurmsSignalsWithin = 2s;

}  // namespace

void on_signal(Job& job, int signal) {
  if (signal == SIGUSR1 || signal == SIGUSR2) {
    for (int i = 0; i < job.host_count() && job.phase >= Phase::running; ++i) job.send(i, Forward{signal});
    return;
  }
  if (signal == run_request::kStatus || signal == run_request::kStacks) {
    job.glances.emplace(signal == run_request::kStatus ? Ask::For::status : Ask::For::stacks, job.now);
    return;
  }
  if (signal == run_request::kStop) {
    job.stop_requested = job.stop_requested || !job.stop_signal;
    signal = SIGTERM;
  }
  const bool repeated = job.stop_signal && job.now - job.stop_signal_at < kSameSignalWithin;
  if (signal == SIGINT && !repeated && (job.stop_signal || job.phase >= Phase::stopping)) job.hurry = true;
  if (job.stop_signal) return;
  job.stop_signal = signal;
  job.stop_signal_at = job.now;
}

bool end_if_cancelled(Job& job) {
  if (!job.cancelled && (!job.plan.in_slurm || job.stop_signal != SIGTERM || job.stop_requested))
    return false;
  job.decide(
      Outcome::interrupted, 128 + SIGTERM,
      Finding{.kind = "cancelled",
              .message =
                  "the job was sent SIGTERM, as Slurm does on scancel, at its time limit and on preemption"});
  // Slurm's own signal may still be on its way to a host, and the workers should get only one.
  const bool may_follow = job.plan.transport.kind == Transport::Kind::srun && job.phase == Phase::running &&
                          std::ranges::any_of(job.workers(), &TaskState::running);
  if (!may_follow || job.hurry || job.due(job.verdict.value_or(Verdict{}).at + kSlurmsSignalsWithin))
    stop_all(job, job.plan.timeouts.grace);
  return true;
}

void watch_for_interruption(Job& job) {
  if (end_if_cancelled(job)) return;
  if (job.stop_requested) {
    job.decide(Outcome::interrupted, 128 + SIGTERM,
               Finding{.kind = "interrupted", .message = "it was ended by `tpurun stop`"});
    stop_all(job, job.plan.timeouts.grace);
  } else if (const auto signal = job.stop_signal) {
    Finding cause{.kind = "interrupted", .message = "tpurun was sent " + signal_name(*signal)};
    if (signal == SIGINT && job.phase == Phase::running)
      cause.notes = {"stopping the workers; Ctrl-C again kills them at once"};
    job.end(Outcome::interrupted, 128 + *signal, cause);
  } else if (const auto limit = job.plan.timeouts.job; limit && job.is_out_of_time()) {
    job.decide(Outcome::timed_out, exit_status::kTimedOut,
               Finding{.kind = "job-timeout",
                       .message = fmt::format("the job reached its limit of {}", format_duration(*limit)),
                       .hint = "raise `timeouts.job` if it needs longer"});
    stop_all(job, job.plan.timeouts.grace);
  }
}

}  // namespace tpurun::supervision
