// On a Cloud TPU, no verdict is final until Google has been asked.
#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

/// The API learns of a lost host some seconds late.
constexpr Duration kPersistence = 5s;
constexpr Duration kPatience = 3s;

}  // namespace

void publish_verdict(Job& job, Clerk& clerk, const Verdict& verdict) {
  if (job.plan.tpu.slices.empty() || !Arbiter::needs_cloud(verdict)) return clerk.act(Decided{verdict});
  const Duration persistence = verdict.outcome() == Outcome::host_lost ? kPersistence : 0ms;
  if (const auto& cause = verdict.cause(); cause && persistence > 0ms)
    clerk.say(Notice::Level::info, cause->message + "; asking Google why");
  job.verdict_held_until = job.now + persistence + kPatience;
  clerk.act(AskCloud{persistence});
}

void on_cloud_answer(Job& job, Clerk& clerk, const CloudAnswered& answer) {
  if (!job.verdict_held_until || !job.verdict) return;
  const Verdict verdict = Arbiter::settle({.so_far = job.verdict, .cloud = answer}, job.now);
  job.verdict = verdict;
  job.verdict_held_until.reset();
  clerk.act(Decided{verdict});
  job.tpu_is_gone = answer.kind != Problem::none && verdict.kind() == answer.kind;
  if (!job.tpu_is_gone) return;
  // The workers were stopped as those of a failed job are, but turn out to be sound.
  for (TaskState& task : job.tasks) {
    if (task.kill_at && !task.killed) task.kill_at = verdict.at() + job.plan.timeouts.grace;
  }
}

void await_cloud(Job& job, Clerk& clerk) {
  // Not even a second Ctrl-C lets a success go unchecked.
  const bool is_hurried = job.hurry && job.verdict && job.verdict->cause();
  if (job.verdict_held_until && (is_hurried || clerk.due(*job.verdict_held_until)))
    on_cloud_answer(job, clerk, {.message = "Google did not say in time what has become of the TPU"});
}

}  // namespace tpurun::supervision
