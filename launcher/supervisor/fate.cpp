// Where hosts can be taken away, no verdict is final until their provider and their own notices have been
// heard.
#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

/// The API learns of a lost host some seconds late.
constexpr Duration kPersistence = 5s;
constexpr Duration kPatience = 3s;

}  // namespace

void note_metadata(Job& job, int host, const Metadata& metadata) {
  HostState& state = job.host(host);
  state.metadata = metadata;
  if (metadata.notice == Problem::none) return;
  const std::string what =
      metadata.notice == Problem::preempted ? "is being preempted" : "is about to be stopped for maintenance";
  // Such an attempt is not begun, so that it uses up no restart.
  if (job.phase < Phase::serving)
    state.trouble = {Problem::tpu_not_ready, "it " + what, "with `restart`, a later attempt waits for it"};
  if (job.phase < Phase::serving || job.notice) return;
  const std::string& name = job.host_name(host);
  const ProviderTraits provider = job.plan.provider();
  job.notice = {metadata.notice,
                provider.evicts ? name + " is being evicted by " + provider.name
                                : name + " " + what + ", as its metadata says",
                "`restart` and `checkpoints` see a job through that", name};
}

std::optional<Fault> find_notice(const Job& job) {
  if (!job.notice) return std::nullopt;
  const HostFate& notice = *job.notice;
  return Fault{notice.kind == Problem::preempted ? Outcome::preempted : Outcome::host_lost,
               {notice.kind, std::nullopt, notice.host, notice.message, notice.hint}};
}

void publish_verdict(Job& job, Clerk& clerk, const Verdict& verdict) {
  job.hosts_are_gone = job.notice && job.notice->kind == verdict.kind();
  const ProviderTraits provider = job.plan.provider();
  const bool may_know =
      provider.may_take_hosts || (provider.knows_hosts && verdict.outcome() == Outcome::host_lost);
  if (!may_know || !Arbiter::needs_fate(verdict) || job.hosts_are_gone) return clerk.act(Decided{verdict});
  const Duration persistence = verdict.outcome() == Outcome::host_lost ? kPersistence : 0ms;
  if (const auto& cause = verdict.cause(); cause && persistence > 0ms)
    clerk.say(cause->message + "; asking " + provider.name + " why");
  job.verdict_held_until = job.now + persistence + kPatience;
  clerk.act(AskFate{persistence});
}

void await_fate(Job& job, Clerk& clerk) {
  if (!job.verdict_held_until || !job.verdict) return;
  // The API may learn of a preemption long after the hosts have.
  const bool has_heard_hosts =
      job.plan.tpu.metadata_host.empty() || clerk.consult(Ask::For::notices, job.verdict->at()) != nullptr;
  const bool is_known = job.notice || (job.fate && (has_heard_hosts || job.fate->kind != Problem::none));
  // Not even a second Ctrl-C lets a success go unchecked.
  if (!is_known && !(job.hurry && job.verdict->cause()) && !clerk.due(*job.verdict_held_until)) return;

  const HostFate answer = job.notice.value_or(job.fate.value_or(
      HostFate{.message = job.plan.provider().name + " did not say in time what has become of the hosts",
               .is_unknown = true}));
  const Verdict verdict = Arbiter::settle({.so_far = job.verdict, .fate = answer}, job.now);
  if (answer.is_unknown && !verdict.cause()) clerk.warn(describe_unknown_fate(answer));
  job.verdict = verdict;
  job.verdict_held_until.reset();
  clerk.act(Decided{verdict});
  job.hosts_are_gone = answer.kind != Problem::none && verdict.kind() == answer.kind;
  if (!job.hosts_are_gone) return;
  // The workers were stopped as those of a failed job are, but turn out to be sound.
  for (TaskState& task : job.tasks) {
    if (task.kill_at && !task.killed) task.kill_at = verdict.at() + job.plan.timeouts.grace;
  }
}

}  // namespace tpurun::supervision
