#include "launcher/supervisor/arbiter.h"

#include <array>
#include <csignal>
#include <stdexcept>

namespace tpurun {
namespace {

/// Of several faults that are found at once, the first in this list is the likeliest cause of the others.
constexpr std::array kPrecedence{Outcome::host_lost,  Outcome::preempted, Outcome::failed,
                                 Outcome::stalled,    Outcome::timed_out, Outcome::interrupted,
                                 Outcome::not_started};

ptrdiff_t precedence_of(const Fault& fault) {
  return std::ranges::find(kPrecedence, fault.outcome) - kPrecedence.begin();
}

int exit_code_of(const Fault& fault) {
  switch (fault.outcome) {
    case Outcome::stalled:
    case Outcome::timed_out:
      return exit_status::kTimedOut;
    case Outcome::host_lost:
    case Outcome::preempted:
      return exit_status::kHostLost;
    case Outcome::not_started:
      return fault.cause.kind == Problem::spec ? exit_status::kUsage : exit_status::kNotStarted;
    default:
      return fault.status.ok() ? exit_status::kFailed : fault.status.as_exit_code();
  }
}

/// Hard evidence is a failure that the script could not have seen, a signal from outside, or a rule of the
/// spec.
bool is_guess(const Fault& fault) {
  using enum Problem;
  constexpr std::array kHard{exit,         signal,         exception,        oom,
                             hardware,     mpi_abort,      mpi_unserved,     service,
                             failing_line, output_missing, output_unfetched, device_unused};
  return fault.outcome == Outcome::failed && !has(kHard, fault.cause.kind);
}

/// The invariants that no policy has upheld. A policy would have explained the ending better.
std::optional<Fault> find_breach(const Case& facts, Time now) {
  const auto unproven = std::ranges::find_if_not(facts.workers, Arbiter::accepts);
  if (unproven != facts.workers.end()) {
    const std::string message = "nothing shows that " + name_ranks(Ranks{unproven->rank}) + " had finished";
    return Fault{Outcome::failed, {.kind = Problem::no_evidence, .rank = unproven->rank, .message = message}};
  }
  if (now < facts.last_deadline) return std::nullopt;
  return Fault{Outcome::stalled,
               {.kind = Problem::stall, .message = "nothing in the job has moved for over `timeouts.stall`"}};
}

}  // namespace

std::optional<Verdict> Arbiter::weigh(const Case& facts, Time now) {
  std::optional<Verdict> verdict = facts.so_far;
  // The first cause stands. A success only stands until something is found against it.
  const bool is_open = !verdict || verdict->outcome() == Outcome::succeeded;
  const auto has_exited_0 = [](const Standing& worker) { return worker.evidence == Evidence::exited_0; };
  std::vector<Fault> faults = facts.faults;
  if (!facts.workers.empty() && all_of(facts.workers, has_exited_0)) std::erase_if(faults, is_guess);
  if (is_open && !faults.empty()) {
    verdict = condemn(std::ranges::min(faults, {}, precedence_of), now);
  } else if (const std::optional<Fault> breach = is_open ? find_breach(facts, now) : std::nullopt) {
    verdict = condemn(*breach, now);
  } else if (!verdict && !facts.workers.empty()) {
    verdict = Verdict(Outcome::succeeded, 0, std::nullopt, now);
  }
  return verdict && facts.fate ? heed(*facts.fate, *verdict) : verdict;
}

Verdict Arbiter::settle(const Case& facts, Time now) {
  if (std::optional<Verdict> verdict = weigh(facts, now)) return *std::move(verdict);
  throw std::logic_error("there is nothing to make a verdict of");
}

bool Arbiter::accepts(const Standing& worker) {
  if (worker.evidence == Evidence::none) return false;
  if (!worker.cut_off || worker.cut_off == Rest::serves_nobody) return true;
  return worker.cut_off != Rest::unknown && !worker.is_at_work;
}

bool Arbiter::needs_fate(const Verdict& verdict) {
  const Outcome outcome = verdict.outcome();
  return outcome != Outcome::interrupted && outcome != Outcome::timed_out && outcome != Outcome::not_started;
}

Verdict Arbiter::condemn(const Fault& fault, Time now) {
  const Outcome outcome = fault.outcome == Outcome::succeeded ? Outcome::failed : fault.outcome;
  return {outcome, exit_code_of(fault), fault.cause, now};
}

/// A preemption can look like a lost host, a crash, a stall, or workers that all exit 0 on its notice.
Verdict Arbiter::heed(const HostFate& fate, const Verdict& verdict) {
  std::optional<Finding> first = verdict.cause();
  if (fate.kind == Problem::cancelled && first && needs_fate(verdict))
    return condemn({Outcome::interrupted, {.kind = fate.kind, .message = fate.message}, {.signal = SIGTERM}},
                   verdict.at());
  const bool was_taken_away = fate.kind == Problem::preempted || fate.kind == Problem::maintenance;
  // A TPU that is stopped or deleted after a success takes nothing from it.
  const bool explains = was_taken_away || (fate.kind != Problem::none && first);
  if (!explains || !needs_fate(verdict) || verdict.kind() == fate.kind) {
    if (first && verdict.outcome() == Outcome::host_lost && !fate.message.empty())
      first->notes.push_back(fate.message);
    return {verdict.outcome(), verdict.exit_code(), std::move(first), verdict.at()};
  }
  Finding cause{.kind = fate.kind, .message = fate.message, .hint = fate.hint};
  cause.host = !fate.host.empty() || !first ? fate.host : first->host;
  cause.notes = {first ? "the first sign: " + first->message
                       : "the workers exited 0, perhaps only on the notice"};
  if (fate.kind == Problem::oom) return condemn({Outcome::failed, cause, {.signal = SIGKILL}}, verdict.at());
  return condemn({fate.kind == Problem::preempted ? Outcome::preempted : Outcome::host_lost, cause},
                 verdict.at());
}

}  // namespace tpurun
