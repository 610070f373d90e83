// Stalls: all that is left of the job is idle, in disk wait or past its heartbeats for `timeouts.stall`, or
// silent for `timeouts.silence`. A worker that is busy but silent only draws a warning.
#include <fmt/core.h>

#include <tuple>

#include "launcher/diagnosis/evidence.h"
#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/policies/tangle.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kFirstWarning = 90s;
/// The rules that end a job well after `finish.linger` get this much longer to gather their evidence.
constexpr Duration kForOtherRules = 5s;

struct Standstill {
  Ranks ranks;
  Time stalled_since{}, silent_since{}, without_news_since{};  ///< kNever while any worker is not.
  bool by_heartbeat = false;
  bool is_finishing = false;  ///< The job is declared finished, or only leftovers remain.
  Duration patience{};
};

Standstill find_standstill(const Job& job) {
  const bool only_leftovers = !job.any_worker_runs();
  Standstill still{.is_finishing = job.declared || only_leftovers};
  bool may_end_well = still.is_finishing;
  for (const TaskState& worker : job.workers()) {
    // A worker's exit is movement, and may be what the others have been waiting for.
    if (worker.exit) still.stalled_since = std::max(still.stalled_since, worker.exited_at);
    if (only_leftovers ? !worker.has_leftovers() : !worker.running()) continue;
    still.ranks.push_back(worker.rank());
    // Nobody sends heartbeats once the work is over.
    const Time unbeating = still.is_finishing ? kNever : worker.without_heartbeat.end(0ms);
    still.stalled_since =
        std::max(still.stalled_since, std::min(worker.motionless.end(0ms, worker.seen_at_work), unbeating));
    still.without_news_since = std::max(still.without_news_since, worker.without_news.end(0ms));
    still.silent_since = std::max(still.silent_since, worker.silent.end(0ms));
    still.by_heartbeat = still.by_heartbeat || !worker.motionless.since;
    may_end_well =
        may_end_well || worker.all_done.since || !worker.pool_failures.empty() || waits_for_mesh(worker);
  }
  if (job.declared) still.stalled_since = std::max(still.stalled_since, job.declared->at);
  still.patience = job.plan.timeouts.stall.value_or(kNever);
  if (may_end_well) still.patience = std::max(still.patience, job.plan.finish.linger + kForOtherRules);
  return still;
}

/// When most have finished, the one that has not is the odd one out.
bool have_few_left(const Job& job) {
  const auto left = std::ranges::count_if(job.workers(), [](auto& w) { return left_at(w).has_value(); });
  return left > 0 && left * 2 <= job.layout.world_size;
}

/// Whether a rank that has not left is seen to wait for the others.
bool is_anyone_waiting(const Job& job, const Answers& stacks) {
  if (describe_waits(job) || any_of(job.workers(), waits_for_mesh)) return true;
  const auto may_wait = [&](TaskId id) {
    return job.is_worker(id) && job.task(id).has_joined() && !left_at(job.task(id));
  };
  return any_of(answers_of(stacks, may_wait),
                [](const TaskAnswer& worker) { return any_of(worker.stacks, waits_in_framework); });
}

void quote_repeats(const Job& job, const std::vector<TaskAnswer>& workers, Finding& cause) {
  const auto repeater = std::ranges::find_if(workers, [](auto& each) { return !each.repeated_line.empty(); });
  if (repeater == workers.end()) return;
  cause.message += fmt::format(", while {} only repeated `{}`", job.name_of(job.task(repeater->task)),
                               repeater->repeated_line);
}

std::optional<Finding> what_came_before(const Job& job, const Ranks& ranks) {
  constexpr Duration kJustBefore = 5s;
  for (const Rank rank : ranks) {
    const TaskState& worker = job.worker(rank);
    const auto& python = worker.python_failure;
    Finding event;
    if (python && python->what.crashed && !worker.python_success &&
        worker.motionless.end(0ms) < python->at + kJustBefore)
      event.message =
          fmt::format("a Python of {} crashed with {}", job.name_of(worker), headline_of(python->what.error));
    if (worker.reached(Milestone::Kind::lost_pool_process)) {
      event.message = fmt::format(
          "a process of the pool of {} was killed by a signal in the middle of a task", job.name_of(worker));
      event.hint =
          "a multiprocessing.Pool waits for such a task for ever. Look for a lack of memory, or for who has "
          "sent the signal";
    }
    if (event.message.empty()) continue;
    event.rank = rank;
    event.host = job.host_name(worker.host);
    return event;
  }
  return std::nullopt;
}

Finding describe_stall(const Job& job, const Standstill& still, const Answers& stacks,
                       const std::optional<Finding>& before, Finding cause) {
  quote_repeats(job, answers_of(stacks, still.ranks), cause);
  if (!still.is_finishing && have_few_left(job) && is_anyone_waiting(job, stacks))
    cause = name_leavers(job, "and then " + cause.message).value_or(cause);
  if (const std::optional<Finding> waits = describe_waits(job, &stacks)) {
    cause.message = waits->message + "; " + cause.message;
    if (!cause.rank) std::tie(cause.rank, cause.host) = std::tie(waits->rank, waits->host);
    append(cause.notes, waits->notes);
  }
  if (any_of(job.workers(), waits_for_mesh)) {
    cause.notes.emplace_back("the job waits for the mesh master, with no sign that training is over");
    cause.hint = kMeshHint;
  }
  if (before) {
    cause.message = before->message + ", and then " + cause.message;
    std::tie(cause.rank, cause.host) = std::tie(before->rank, before->host);
    if (!before->hint.empty()) cause.hint = before->hint;
  }
  for (const Rank rank : still.ranks) {
    const auto& held = job.worker(rank).held;
    if (!held) continue;
    cause.notes.push_back("its main program has ended, and Python is held by " + held->what.holder);
    break;
  }
  return cause;
}

Fault stall_with_stacks(const Job& job, Finding cause, const Answers& answers, const Ranks& ranks) {
  const std::vector<StackGroup> groups = group_stacks(answers_of(answers, ranks));
  if (groups.empty()) return {Outcome::stalled, std::move(cause)};
  cause.message += ": " + summarise(groups);
  cause.evidence = stack_lines(groups);
  const StackGroup& first = groups[0];
  const bool stands_out = groups.size() == 1 || groups[1].processes > 1 || first.is_frozen;
  if (!cause.rank && first.ranks.size() == 1 && stands_out) {
    cause.rank = first.ranks[0];
    cause.host = job.host_name(job.worker(first.ranks[0]).host);
  }
  return {Outcome::stalled, std::move(cause)};
}

void warn_with_waits(const Job& job, Clerk& clerk, Finding warning) {
  if (const std::optional<Finding> waits = describe_waits(job)) warning.notes.push_back(waits->message);
  clerk.warn(std::move(warning));
}

/// Whether `time` has come, and a look since then has been answered. That look may have moved the time.
bool has_stood_still(const Job& job, Clerk& clerk, Time time) {
  const auto may_hide_work = [](const TaskState& worker) {
    return worker.alive() && !worker.activity.processes.empty();
  };
  return clerk.due(time) &&
         (none_of(job.workers(), may_hide_work) || clerk.consult(Ask::For::glance, time) != nullptr);
}

class StallPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    const Standstill still = find_standstill(job);
    if (still.ranks.empty()) return {};
    const auto who = [&] {
      const std::string ranks =
          still.ranks.size() == job.workers().size() ? "every worker" : name_ranks(still.ranks);
      return job.any_worker_runs() ? ranks : fmt::format("what {} had left behind", ranks);
    };
    const auto state = [&](Duration length) {
      return fmt::format("{} {} for {}", who(),
                         still.by_heartbeat ? "sent no heartbeat or sat idle" : "sat idle",
                         format_duration(length));
    };
    if (has_stood_still(job, clerk, still.stalled_since + still.patience))
      return stall(job, still, state(still.patience), "stall");
    if (still.is_finishing) return {};

    const Duration silence = job.plan.timeouts.silence.value_or(kNever);
    if (clerk.due(still.silent_since + silence))
      return stall(job, still, who() + " printed nothing for " + format_duration(silence), "silence");
    mention_leavers(job, clerk, still);
    if (still.patience >= kNever) return {};
    const Duration early = std::min(kFirstWarning, still.patience / 2);
    if (has_stood_still(job, clerk, still.stalled_since + early) && clerk.first_time("idle")) {
      warn_with_waits(job, clerk,
                      {.kind = Problem::idle,
                       .message = fmt::format("{}; at {} that ends the job (`timeouts.stall`)", state(early),
                                              format_duration(still.patience))});
    }
    if (still.stalled_since > still.without_news_since + early &&
        clerk.due(still.without_news_since + still.patience) && clerk.first_time("silent")) {
      warn_with_waits(job, clerk,
                      {.kind = Problem::silent,
                       .message = "the job is busy, but its program has printed nothing new for " +
                                  format_duration(still.patience),
                       .hint = "a deadlock beside a thread that spins or prints looks like this; "
                               "`timeouts.silence` or heartbeats would end it"});
    }
    return {};
  }

 private:
  static Findings stall(const Job& at_verdict, const Standstill& still, std::string what, const char* key) {
    const Finding cause{.kind = Problem::stall,
                        .message = std::move(what),
                        .hint = fmt::format("if the job needs such pauses, raise `timeouts.{}`", key)};
    // Taking the stacks can stir the job, which would hide since when it has stood still.
    const std::optional<Finding> before = what_came_before(at_verdict, still.ranks);
    return found_with_stacks([still, before, cause](const Job& job, const Answers& stacks) {
      return stall_with_stacks(job, describe_stall(job, still, stacks, before, cause), stacks, still.ranks);
    });
  }

  /// A JAX rank that has ended waits at an exit barrier, so nobody fails and only this shows what happened.
  void mention_leavers(const Job& job, Clerk& clerk, const Standstill& still) {
    if (has_mentioned_leavers_ || still.stalled_since >= kNever || !have_few_left(job)) return;
    const auto has_met = [](const TaskState& w) { return w.reached(Milestone::Kind::left_rendezvous); };
    if (!all_of(job.workers(), has_met)) return;
    // A job that may only be ending gets time to do that.
    const auto is_held = [](const TaskState& w) { return w.running() && left_at(w); };
    const Duration delay = any_of(job.workers(), is_held) ? 0ms : job.plan.finish.linger;
    if (!clerk.due(still.stalled_since + delay)) return;
    const Answers* stacks = clerk.consult(Ask::For::glance, still.stalled_since);
    if (stacks == nullptr || !is_anyone_waiting(job, *stacks)) return;
    has_mentioned_leavers_ = true;
    clerk.say(name_leavers(job, "and the others wait for it").value_or(Finding{}).message);
  }

  bool has_mentioned_leavers_ = false;
};

}  // namespace

Strings evidence_of(const Job& job, const Answers& stacks, std::optional<Rank> first) {
  std::vector<StackGroup> groups =
      group_stacks(answers_of(stacks, [&](TaskId task) { return job.is_worker(task); }));
  std::ranges::stable_partition(groups, [&](const StackGroup& group) { return has(group.ranks, first); });
  return stack_lines(groups);
}

Findings found_stall(const Finding& cause, const Ranks& ranks) {
  return found_with_stacks([cause, ranks](const Job& job, const Answers& stacks) {
    return stall_with_stacks(job, cause, stacks, ranks);
  });
}

Time last_deadline(const Job& job) {
  const Standstill still = find_standstill(job);
  // By then every host has either given its stacks or been declared lost.
  const Duration for_stacks = 2 * (leases_of(job.plan).silence() + 1min);
  return still.ranks.empty() ? kNever : still.stalled_since + still.patience + for_stacks;
}

PolicyPtr stall_policy() { return std::make_unique<StallPolicy>(); }

}  // namespace tpurun::supervision
