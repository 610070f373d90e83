// Stalls: all remaining workers are idle, in disk wait or past their heartbeats for `timeouts.stall`, or
// silent for `timeouts.silence`. A worker that is busy but silent only draws a warning.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "launcher/diagnosis/stacks.h"
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kFirstWarning = 90s;

struct Standstill {
  std::vector<int> ranks;
  Time stalled_since{}, silent_since{};  ///< kNever while any worker is not.
  bool by_heartbeat = false;
};

Standstill survey(const Job& job) {
  Standstill still;
  for (const TaskState& worker : job.workers()) {
    if (!worker.running()) continue;
    still.ranks.push_back(worker.id);
    still.stalled_since = std::max(still.stalled_since,
                                   std::min(worker.motionless.end(0ms), worker.without_heartbeat.end(0ms)));
    still.silent_since = std::max(still.silent_since, worker.silent.end(0ms));
    still.by_heartbeat = still.by_heartbeat || !worker.motionless.since;
  }
  return still;
}

/// A JAX rank that has ended waits at an exit barrier, so nobody fails and only this shows what happened.
void mention_leavers(Job& job, const Standstill& still) {
  const bool all_met =
      std::ranges::all_of(job.workers(), [](auto& w) { return w.reached(Milestone::Kind::left_rendezvous); });
  const auto ended =
      std::ranges::count_if(job.workers(), [](auto& w) { return w.python_success.has_value(); });
  if (!all_met || ended * 2 > job.layout.world_size || job.declared_at || !job.due(still.stalled_since))
    return;
  const auto leavers = name_leavers(job, job.now, "and all the others are idle; they may be waiting for it");
  if (leavers && job.first_time("leavers")) job.say(Notice::Level::info, leavers->message);
}

void warn_with_waits(Job& job, Finding warning) {
  if (const std::optional<Finding> waits = describe_waits(job)) warning.notes.push_back(waits->message);
  job.warn(std::move(warning));
}

void stall(Job& job, const Standstill& still, const std::string& what, const char* key) {
  Finding cause{.kind = "stall",
                .message = what,
                .hint = fmt::format("if the job needs such pauses, raise `timeouts.{}`", key)};
  const auto left = std::ranges::count_if(job.workers(), [](auto& w) {
    return w.exited_ok() || (w.python_success && w.has_process(w.python_success->what.pid));
  });
  // When most have finished, the one that has not is the odd one out.
  if (const auto leavers = name_leavers(job, job.now, "and then " + what);
      leavers && left * 2 <= job.layout.world_size)
    cause = *leavers;
  if (const std::optional<Finding> waits = describe_waits(job)) {
    cause.message = waits->message + "; " + cause.message;
    if (!cause.rank) std::tie(cause.rank, cause.host) = std::tie(waits->rank, waits->host);
  }
  if (std::ranges::any_of(job.workers(), waits_for_mesh)) {
    cause.notes.emplace_back("the job waits for the mesh master, with no sign that training is over");
    cause.hint = kMeshHint;
  }
  add_stacks_and_end(job, cause, still.ranks);
}

}  // namespace

void add_stacks_and_end(Job& job, Finding cause, const std::vector<int>& ranks) {
  // Asking is the last thing before the end, so an answer that is long in the past belongs to another stall.
  if (!job.stalled_at || job.now - *job.stalled_at > 30s) job.stalled_at = job.now;
  const auto* answers = job.consult(Ask::For::stacks, job.stalled_at.value_or(job.now));
  if (answers == nullptr) return;
  const std::set<int> wanted(ranks.begin(), ranks.end());
  const std::vector<StackGroup> groups =
      group_stacks(answers_of(*answers, [&](TaskId task) { return wanted.contains(task); }));
  if (!groups.empty()) cause.message += ": " + summarise(groups);
  cause.evidence = stack_lines(groups);
  const bool stands_out =
      !groups.empty() && groups[0].ranks.size() == 1 &&
      (groups.size() == 1 || groups[1].processes > 1 || groups[0].place.starts_with("with"));
  if (!cause.rank && stands_out) {
    cause.rank = groups[0].ranks[0];
    cause.host = job.host_name(job.tasks[static_cast<size_t>(groups[0].ranks[0])].host);
  }
  job.end(Outcome::stalled, exit_status::kTimedOut, std::move(cause));
}

void watch_for_stall(Job& job) {
  const Standstill still = survey(job);
  if (still.ranks.empty()) return;
  mention_leavers(job, still);
  const Duration patience = job.plan.timeouts.stall.value_or(kNever);
  const std::string who =
      still.ranks.size() == job.workers().size() ? "every worker" : name_ranks(still.ranks);
  const auto state = [&](Duration length) {
    return fmt::format("{} {} for {}", who, still.by_heartbeat ? "sent no heartbeat or sat idle" : "sat idle",
                       format_duration(length));
  };
  // Once the job is declared finished, idleness is what ends it well.
  if (const Duration early = std::min(kFirstWarning, patience / 2); !job.declared_at && patience < kNever) {
    if (job.due(still.stalled_since + patience)) return stall(job, still, state(patience), "stall");
    if (job.due(still.stalled_since + early) && job.first_time("idle")) {
      warn_with_waits(job, {.kind = "idle",
                            .message = fmt::format("{}; at {} that ends the job (`timeouts.stall`)",
                                                   state(early), format_duration(patience))});
    }
  }
  if (const auto silence = job.plan.timeouts.silence;
      silence && !job.declared_at && job.due(still.silent_since + *silence)) {
    return stall(job, still, fmt::format("{} printed nothing for {}", who, format_duration(*silence)),
                 "silence");
  }
  if (still.stalled_since >= kNever && job.due(still.silent_since + patience) && job.first_time("silent")) {
    warn_with_waits(
        job,
        {.kind = "silent",
         .message = fmt::format("the job is busy, but has printed nothing for {}", format_duration(patience)),
         .hint = "a deadlock that spins looks like this; `timeouts.silence` or heartbeats would end it"});
  }
}

}  // namespace tpurun::supervision
