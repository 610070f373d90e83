// Hangs: some ranks wait for another, which may well be busy. It is named soon, and left alone for as long as
// anything moves.
#include <fmt/core.h>

#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/policies/tangle.h"

namespace tpurun::supervision {
namespace {

/// A wait is worth a notice once it has lasted this long, and half as long again as the job's longest step.
constexpr Duration kShortestRecorded = 5s, kShortestUnrecorded = 8s;
constexpr Duration kBetweenFirstLooks = 1s, kLongestBetweenLooks = 30s, kWarnOfHangAfter = 90s;
/// Stacks alone only show a wait if they show the same one so often.
constexpr int kLooksToBeSure = 3;

struct Suspicion {
  Time since = kNever;
  Duration patience = kNever;  ///< Until the notice.
  bool is_recorded = false;
};

Suspicion suspect_hang(const Job& job, Duration longest_earlier) {
  Suspicion found;
  Duration step{};
  for (const auto& [key, record] : job.records) {
    step = std::max(step, record.what.longest_step);
    if (!record.what.has_left && job.task(key.first).running())
      found.since = std::min(found.since, record.waiting_since);
  }
  if (found.since < kNever) return {found.since, std::max(kShortestRecorded, step * 3 / 2), true};
  // These have their own notice.
  for (const Holdup& holdup : list_own_waits(job)) {
    if (!holdup.is_rendezvous && !holdup.missing.empty())
      found = {std::min(found.since, holdup.since), kNever, true};
  }
  if (found.since < kNever || job.layout.world_size < 2 || job.declared) return found;

  Time silent_since{};
  bool uses_mpi = false;
  for (const TaskState& worker : job.workers()) {
    if (!worker.running() || left_at(worker)) continue;
    if (worker.reached(Milestone::Kind::left_rendezvous) || worker.uses_mpi)
      found.since = std::min(found.since, worker.waiting.end(0ms));
    silent_since = std::max(silent_since, worker.silent.end(0ms));
    uses_mpi = uses_mpi || worker.uses_mpi;
  }
  return {uses_mpi ? silent_since : found.since,
          std::max(kShortestUnrecorded, std::max(step, longest_earlier) * 3 / 2)};
}

std::string fingerprint(const Tangle& tangle) {
  std::string text;
  for (const Holdup& holdup : tangle.holdups)
    text += holdup.place + name_ranks(Ranks(holdup.waiters.begin(), holdup.waiters.end()));
  return text;
}

/// One wait, from when it is first suspected.
struct Episode {
  Suspicion suspicion;
  std::optional<Time> looked_at;
  Duration pause{};
  Time moved_at = kNever, same_since{};
  std::string waits;
  int same_looks = 0;
  Movement movement;
  bool is_told = false;
};

class HangPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    if (const auto straggler = describe_straggler(job);
        straggler && clerk.first_time("late " + straggler->deed))
      clerk.warn(*straggler);
    if (Findings mismatch = review_mismatch(job, clerk); !mismatch.faults.empty() || mismatch_since_)
      return mismatch;

    const Suspicion suspicion = suspect_hang(job, longest_earlier_);
    if (suspicion.since != episode_.suspicion.since) {
      if (episode_.same_looks > 0)
        longest_earlier_ = std::max(longest_earlier_, job.now - episode_.suspicion.since);
      episode_ = {suspicion};
    }
    if (suspicion.since >= kNever) return {};
    episode_.suspicion = suspicion;
    const auto talks = [](const TaskState& worker) {
      return worker.running() && (worker.activity.has_news || worker.activity.beating);
    };
    if (episode_.looked_at && any_of(job.workers(), talks)) has_talked_ = true;

    if (!asked_at_ && clerk.due(next_look(job))) asked_at_ = job.now;
    const Answers* stacks =
        asked_at_ ? clerk.consult(Ask::For::glance, std::max(*asked_at_, suspicion.since)) : nullptr;
    if (stacks == nullptr) return {};
    asked_at_.reset();
    Findings findings = look(job, clerk, *stacks);
    clerk.due(next_look(job));
    return findings;
  }

 private:
  /// The records may be of different ages, so all are read again first.
  Findings review_mismatch(const Job& job, Clerk& clerk) {
    if (!mismatch_since_ && find_mismatch(job, nullptr)) mismatch_since_ = job.now;
    const Answers* stacks = mismatch_since_ ? clerk.consult(Ask::For::glance, *mismatch_since_) : nullptr;
    if (stacks == nullptr) return {};
    mismatch_since_.reset();
    const std::optional<Finding> cause = find_mismatch(job, stacks);
    return cause ? found(Outcome::failed, *cause) : Findings{};
  }

  Time next_look(const Job& job) const {
    const Timeouts& timeouts = job.plan.timeouts;
    const auto& [since, patience, is_recorded] = episode_.suspicion;
    const Duration stall = timeouts.stall.value_or(kNever);
    const Duration limit = timeouts.collective.value_or(kNever);
    if (!episode_.looked_at)
      return since + std::max<Duration>(std::min({patience, stall / 4, limit}), kBetweenFirstLooks);
    Time next =
        *episode_.looked_at + std::min<Duration>(episode_.pause, std::max<Duration>(stall / 8, 500ms));
    for (const Time due : {since + patience, since + limit, episode_.moved_at + stall}) {
      if (due > *episode_.looked_at) next = std::min(next, due);
    }
    return next;
  }

  Findings look(const Job& job, Clerk& clerk, const Answers& stacks) {
    Episode& episode = episode_;
    const Tangle tangle = find_tangle(job, &stacks);
    std::optional<Finding> waits = describe_tangle(job, tangle);
    const bool is_same = std::exchange(episode.waits, fingerprint(tangle)) == episode.waits;
    if (!is_same)
      episode.same_since =
          episode.looked_at && !episode.suspicion.is_recorded ? job.now : episode.suspicion.since;
    episode.same_looks = !waits ? 0 : is_same ? episode.same_looks + 1 : 1;
    const bool has_moved = episode.movement.look(job, tangle, stacks);
    if (std::exchange(has_talked_, false) || has_moved || !is_same || !waits) episode.moved_at = job.now;
    const bool is_sure = episode.same_looks >= (episode.suspicion.is_recorded ? 1 : kLooksToBeSure);
    // What a blocked process waits for may only show at the second look.
    const bool is_early =
        job.now < episode.suspicion.since + episode.suspicion.patience + 10 * kBetweenFirstLooks;
    episode.pause = !is_sure && (!episode.looked_at || (waits && is_early))
                        ? kBetweenFirstLooks
                        : std::clamp<Duration>(episode.pause * 2, 4s, kLongestBetweenLooks);
    episode.looked_at = job.now;
    return waits && is_sure ? judge(job, clerk, tangle, *std::move(waits)) : Findings{};
  }

  Findings judge(const Job& job, Clerk& clerk, const Tangle& tangle, Finding waits) {
    Episode& episode = episode_;
    const Timeouts& timeouts = job.plan.timeouts;
    const Duration stall = timeouts.stall.value_or(kNever);
    const Duration still = job.now - episode.moved_at;
    // A regular evaluation is only mentioned the first time.
    const std::string place = tangle.culprits.empty() ? "" : tangle.parties.at(tangle.culprits[0]).seen.line;
    const bool has_news =
        !tangle.culprits.empty() || tangle.holdups.size() > 1 || episode.suspicion.is_recorded;
    if (has_news && job.now >= episode.suspicion.since + episode.suspicion.patience &&
        !std::exchange(episode.is_told, true) &&
        clerk.first_time(fmt::format("waited for {} {}", number(waits.rank.value_or(Rank{-1})), place)))
      clerk.act(Notice{Notice::Level::info, waits});

    if (job.now >= episode.same_since + timeouts.collective.value_or(kNever)) {
      waits.kind = Problem::collective_timeout;
      waits.hint = "if the job needs such waits, raise `timeouts.collective`";
      return end(waits);
    }
    if (still >= stall) {
      waits.kind = Problem::stall;
      waits.message += "; nothing has moved for " + format_duration(stall);
      waits.hint = "if that is real work, have it print its progress, or raise `timeouts.stall`";
      return end(waits);
    }
    if (still >= std::min(kWarnOfHangAfter, stall / 2) && !tangle.culprits.empty() &&
        clerk.first_time("idle")) {
      waits.kind = Problem::hang;
      waits.message +=
          "; nothing has moved for " + format_duration(std::chrono::floor<std::chrono::seconds>(still));
      if (stall < kNever)
        waits.message +=
            fmt::format(", and at {} that ends the job (`timeouts.stall`)", format_duration(stall));
      clerk.warn(std::move(waits));
    }
    return {};
  }

  static Findings end(const Finding& cause) {
    return found_with_stacks([cause](const Job& job, const Answers& stacks) {
      Fault fault{Outcome::stalled, cause};
      fault.cause.evidence = evidence_of(job, stacks, cause.rank);
      return fault;
    });
  }

  Episode episode_;
  std::optional<Time> asked_at_, mismatch_since_;
  Duration longest_earlier_{};
  bool has_talked_ = false;
};

}  // namespace

std::optional<Finding> describe_straggler(const Job& job) {
  const std::optional<Straggler> late = job.pace.straggler();
  if (!late || !has_one_torch_world(job)) return std::nullopt;
  const std::string name = name_party(job, Rank{late->rank}, late->task);
  Finding finding = job.finding(
      Problem::straggler, job.task(late->task),
      fmt::format(
          "{} is steadily the last to enter its collectives, which costs the others {}% of their time", name,
          late->percent),
      kStragglerHint);
  finding.deed = name;
  return finding;
}

PolicyPtr hang_policy() { return std::make_unique<HangPolicy>(); }

}  // namespace tpurun::supervision
