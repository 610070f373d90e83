// Failure: finding the first cause.
//
// A lost host comes first; then a signal; a worker's own error; a worker that left early; last the echoes.
// A clear cause ends the search at once. With only echoes the rest is stopped within a second, but the
// verdict waits until every host has answered or is lost.
#include <fmt/core.h>

#include <map>

#include "launcher/supervisor/policies/suspects.h"
#include "launcher/supervisor/policies/tangle.h"

namespace tpurun::supervision {
namespace {

using Order = Suspect::Order;

/// An error of no known kind may be the echo of a kill whose report is just behind it.
constexpr Duration kErrorGathering = 100ms;
constexpr Duration kAskAfter = 700ms;
constexpr Duration kEchoGathering = 1s, kStackGathering = 9s;

/// Adds a line on what the cause did to the other workers.
Fault with_echoes(const Job& job, Fault fault, const Suspects& suspects) {
  const std::optional<Rank> culprit = fault.cause.rank;
  Ranks ranks;
  for (const Suspect& suspect : suspects) {
    const std::optional<Rank> rank = suspect.finding.rank;
    if (suspect.order == Order::echo && rank && rank != culprit) ranks.push_back(*rank);
  }
  const auto runs_on = [&](const TaskState& w) { return w.launched && !w.exit && w.rank() != culprit; };
  if (!ranks.empty()) {
    fault.cause.notes.push_back(fmt::format("{} then lost {} connection to it; all are being stopped",
                                            name_ranks(ranks), ranks.size() == 1 ? "its" : "their"));
  } else if (any_of(job.workers(), runs_on)) {
    fault.cause.notes.emplace_back("the other workers are being stopped");
  }
  return fault;
}

/// Empty unless it was tpurun that went, and not the host.
std::string describe_own_absence(const Job& job, const HostState& host, const Refused& trouble) {
  if (host.link != LinkState::lost) return {};
  if (job.longest_absence >= job.plan.timeouts.host) {
    return fmt::format(
        "tpurun itself was away for {}, suspended or asleep, and after `timeouts.host` the hosts stop their "
        "workers",
        format_duration(job.longest_absence));
  }
  const bool none_is_heard = !has(job.hosts, LinkState::up, &HostState::link);
  if (job.hosts.size() == 1 || !none_is_heard || trouble.kind != Problem::host_lost) return {};
  return fmt::format(
      "tpurun was away from all {} hosts at once, so it is probably this machine that was cut off; they stop "
      "their workers by themselves",
      job.hosts.size());
}

/// A chief that is cut off hears only itself, and to it all the others seem lost.
void suspect_chief(const Job& job, const Refused& trouble, Finding& cause) {
  const auto is_unheard = [](const HostState& host) {
    return host.link == LinkState::quiet || host.link == LinkState::lost;
  };
  if (!job.is_seen_from_chief || job.host(0).trouble || trouble.kind != Problem::host_lost ||
      !std::all_of(job.hosts.begin() + 1, job.hosts.end(), is_unheard))
    return;
  const std::string& chief = job.host_name(0);
  if (job.hosts.size() == 2) {
    cause.notes.push_back(
        fmt::format("only {0} was there to hear it, so {0} itself may have been cut off", chief));
    return;
  }
  cause.notes.push_back(fmt::format("{}: {}", cause.host, trouble.reason));
  cause.host = chief;
  cause.message = fmt::format("{} lost all {} other hosts at once, so it was probably cut off itself", chief,
                              job.hosts.size() - 1);
}

Findings blame_lost_host(const Job& job, const Suspects& suspects) {
  for (int i = 0; i < job.host_count(); ++i) {
    const std::optional<Refused>& trouble = job.host(i).trouble;
    if (!trouble) continue;
    if (std::string absence = describe_own_absence(job, job.host(i), *trouble); !absence.empty()) {
      return found(Outcome::host_lost,
                   {.kind = Problem::away,
                    .message = std::move(absence),
                    .hint = "with --detach or `on_disconnect: continue`, a job goes on without tpurun"});
    }
    const std::string& name = job.host_name(i);
    Finding cause{Problem::host_lost, std::nullopt, name,
                  fmt::format("{} was lost: {}", name, trouble->reason),
                  "check the host, and run the job again"};
    suspect_chief(job, *trouble, cause);
    return found(with_echoes(job, {Outcome::host_lost, cause}, suspects));
  }
  return {};
}

/// For a framework's timeout: the rank that did not come. Where nothing is recorded, that is one that neither
/// has failed nor waits.
std::optional<Finding> find_absentee(const Job& job, const Suspects& echoes, const Answers& stacks) {
  const Tangle tangle = find_tangle(job, &stacks);
  const auto has_failed = [&](TaskId task) { return has(echoes, task, &Suspect::task); };
  std::optional<Finding> cause = describe_tangle(job, tangle);
  const bool is_recorded = cause && tangle.holdups[0].source != Holdup::Source::stacks;
  if (is_recorded && !tangle.culprits.empty()) return cause;
  for (const auto& [rank, party] : tangle.parties) {
    if (is_recorded || tangle.waiters.contains(rank) || has_failed(party.task) ||
        !job.task(party.task).alive() || left_at(job.task(party.task)))
      continue;
    return job.finding(Problem::none, job.task(party.task),
                       name_party(job, rank, party.task) + " did not come in time" +
                           (party.seen.place.empty() ? "" : ", and " + party.seen.place));
  }
  return std::nullopt;
}

/// The job keeps the status of the rank that has given up.
std::optional<Fault> explain_giving_up(const Job& job, const Suspects& echoes, const Answers& stacks) {
  if (stacks.empty()) return std::nullopt;
  const Suspect& first = strongest(echoes);
  std::optional<Finding> cause = find_mismatch(job, &stacks);
  if (!cause && first.says == KnownMessage::Class::timeout) {
    cause = find_absentee(job, echoes, stacks);
    if (!cause) return std::nullopt;
    cause->kind = Problem::rank_missing;
    cause->hint = "see what holds that rank up, or raise the framework's timeout";
  }
  if (!cause) return std::nullopt;
  cause->evidence = evidence_of(job, stacks, cause->rank);
  cause->notes.push_back("the first sign: " + first.finding.message);
  return Fault{Outcome::failed, *std::move(cause), first.status};
}

/// Any download may end with Python's own error, so among workers that have never met it is no echo.
bool may_miss_a_peer(const Job& job, const Suspect& echo) {
  const std::string& said = echo.finding.message;
  const bool is_general =
      contains(said, "[Errno ") || contains(said, "ConnectionResetError") || contains(said, "curl");
  return !job.task(echo.task).exited_ok() && (!is_general || any_of(job.workers(), &TaskState::has_joined));
}

/// Every failure so far is an echo, so the cause may be something that has not shown as one.
std::optional<Fault> find_hidden_cause(const Job& job, const Suspects& echoes, const Answers* logs) {
  if (const Suspects hidden = find_hidden_failures(job, logs); !hidden.empty())
    return with_echoes(job, fault_of(strongest(hidden)), echoes);
  std::optional<Finding> cause = name_leavers(job, "while the others still needed it");
  if (!cause || !may_miss_a_peer(job, strongest(echoes))) return std::nullopt;
  if (const Suspect& echo = strongest(echoes); !echo.finding.evidence.empty())
    cause->evidence = {fmt::format("{}: {}", job.name_of(job.task(echo.task)), echo.finding.evidence.back())};
  return with_echoes(job, {Outcome::failed, std::move(*cause)}, echoes);
}

Fault blame_echo(const Job& job, const Suspects& echoes) {
  Fault unexplained = fault_of(strongest(echoes));
  if (job.layout.world_size > 1)
    unexplained.cause.notes.emplace_back("no other worker or host had failed before it");
  return with_echoes(job, std::move(unexplained), {});
}

/// A GPU that has fallen off the bus gives its worker only a generic error. Returns whether the host has
/// answered.
bool has_asked_gpus(const Job& job, Clerk& clerk, const Suspect& suspect, Finding& cause) {
  const int host = job.task(suspect.task).host;
  const std::string said = lower(cause.message + join(cause.evidence, " "));
  const std::optional<Prepared>& prepared = job.host(host).prepared;
  if (cause.kind == Problem::hardware || !prepared || prepared->gpus == 0 || !contains(said, "cuda") ||
      job.unheard_since)
    return true;
  const Answers* answers = clerk.consult(Ask::For::gpus, suspect.at);
  if (answers == nullptr) return false;
  const std::string& trouble = answers->at(static_cast<size_t>(host)).gpu_trouble;
  if (const KnownMessage* known = recognise(trouble)) {
    cause.kind = Problem::hardware;
    cause.notes.push_back("nvidia-smi says: " + trouble);
    cause.hint = known->hint;
  }
  return true;
}

class FailurePolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    if (job.phase < Phase::serving || find_cancellation(job)) return {};
    const Suspects suspects = gather(job, clerk);
    if (job.has_lost_host()) return blame_lost_host(job, suspects);
    if (suspects.empty()) return {};

    const Time since = job.failing_since.value_or(job.now);
    const bool others_run = any_of(
        job.tasks, [&](const TaskState& task) { return task.running() && !failed_.contains(task.id); });
    const bool is_hurried = job.stop_signal || clerk.due(job.time_limit());
    if (const Suspect& best = strongest(suspects); best.order != Order::echo) {
      Duration gathering = best.order == Order::error && others_run ? kErrorGathering : 0ms;
      if (job.plan.provider().signals_job) gathering = std::max(gathering, kSchedulerSignalLag);
      if (!is_hurried && !clerk.due(since + gathering)) return {.is_pending = true};
      Fault fault = fault_of(best);
      if (!is_hurried && !has_asked_gpus(job, clerk, best, fault.cause)) return {.is_pending = true};
      return found(with_echoes(job, std::move(fault), suspects));
    }

    if (others_run && !is_hurried && !clerk.due(since + kAskAfter)) return {.is_pending = true};
    // Whoever has kept the others waiting must be seen before it is stopped.
    const bool needs_stacks = strongest(suspects).blames_others() && !is_hurried;
    const Answers* logs = clerk.consult(Ask::For::logs, since);
    if (!is_hurried && (logs == nullptr || (needs_stacks && job.unheard_since))) {
      return {.is_pending = true,
              .is_hopeless = clerk.due(since + (needs_stacks ? kStackGathering : kEchoGathering))};
    }
    if (std::optional<Fault> cause = find_hidden_cause(job, suspects, logs)) return found(*std::move(cause));
    if (!needs_stacks) return found(blame_echo(job, suspects));
    return {.is_pending = true, .awaits_stacks = [suspects](const Job& later, const Answers& stacks) {
              return explain_giving_up(later, suspects, stacks).value_or(blame_echo(later, suspects));
            }};
  }

 private:
  Suspects gather(const Job& job, Clerk& clerk) {
    for (const TaskState& task : job.tasks) {
      Suspects failures = failures_of(job, clerk, task);
      const auto counted = std::ranges::find(failures, false, &Suspect::is_excused);
      if (counted != failures.end()) {
        failed_.insert_or_assign(task.id, std::move(*counted));
      } else if (!failures.empty() &&
                 clerk.first_time(fmt::format("failed after done {}", number(task.id)))) {
        clerk.warn(job.finding(Problem::failed_after_done, task,
                               failures[0].finding.message + ", but had said that it was done"));
      }
    }
    return values_of(failed_);
  }

  /// Once a task has failed, nothing that follows undoes that.
  std::map<TaskId, Suspect> failed_;
};

}  // namespace

PolicyPtr failure_policy() { return std::make_unique<FailurePolicy>(); }

}  // namespace tpurun::supervision
