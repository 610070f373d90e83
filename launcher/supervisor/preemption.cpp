// On a Cloud TPU, no verdict is final until Google has been asked: a preemption can look like a lost host,
// a crash, a stall, or workers that all exit 0 on its notice.
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

/// The API learns of a lost host some seconds late.
constexpr Duration kPersistence = 5s;
constexpr Duration kPatience = 3s;

void amend(Job& job, Verdict& verdict, const CloudAnswered& answer) {
  const bool taken_away = answer.kind == "preempted" || answer.kind == "maintenance";
  if (answer.kind.empty() || (!taken_away && verdict.outcome == Outcome::succeeded)) {
    if (verdict.cause && verdict.outcome == Outcome::host_lost)
      verdict.cause->notes.push_back(answer.message);
    return;
  }
  Finding cause{.kind = answer.kind, .message = answer.message, .hint = answer.hint};
  cause.host = verdict.cause ? verdict.cause->host : "";
  cause.notes = {verdict.cause ? "the first sign: " + verdict.cause->message
                               : "the workers exited 0, perhaps only on the notice"};
  verdict = {answer.kind == "preempted" ? Outcome::preempted : Outcome::host_lost, exit_status::kHostLost,
             std::move(cause), verdict.at};
  job.may_checkpoint = true;
  for (TaskState& task : job.tasks) {
    task.blamed.reset();
    if (task.kill_at && !task.killed) task.kill_at = verdict.at + job.plan.timeouts.grace;
  }
}

void release(Job& job, const Verdict& verdict) {
  job.verdict_held_until.reset();
  job.actions.emplace_back(Decided{verdict});
}

}  // namespace

void publish_verdict(Job& job, const Verdict& verdict) {
  const bool is_own_doing = verdict.outcome == Outcome::interrupted ||
                            verdict.outcome == Outcome::timed_out || verdict.outcome == Outcome::not_started;
  if (job.plan.tpu.slices.empty() || is_own_doing) return release(job, verdict);
  const Duration persistence = verdict.outcome == Outcome::host_lost ? kPersistence : 0ms;
  if (verdict.cause && persistence > 0ms)
    job.say(Notice::Level::info, verdict.cause->message + "; asking Google why");
  job.verdict_held_until = job.now + persistence + kPatience;
  job.actions.emplace_back(AskCloud{persistence});
}

void on_cloud_answer(Job& job, const CloudAnswered& answer) {
  if (!job.verdict_held_until || !job.verdict) return;
  amend(job, *job.verdict, answer);
  release(job, *job.verdict);
}

bool awaits_cloud(Job& job) {
  if (job.verdict_held_until && (job.hurry || job.due(*job.verdict_held_until)))
    on_cloud_answer(job, {.message = "Google did not say in time what has become of the TPU"});
  return job.verdict_held_until.has_value();
}

}  // namespace tpurun::supervision
