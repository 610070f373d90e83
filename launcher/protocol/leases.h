// How long each end of a link waits for the other.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/time.h"
#include "resolver/plan/plan.h"

namespace tpurun {

/// A closed link must be redialled within this time, or the agent stops its workers.
inline constexpr Duration kRedialLease = 5s;
/// How long an agent has to exit once it is told to.
inline constexpr Duration kAfterQuit = 3s;

struct Leases {
  Duration host_timeout{};
  Duration heartbeat{};

  /// How long it can take to notice a silence, and to get through again.
  Duration slack() const { return 3 * heartbeat; }
  /// How long after the last word a link counts as lost.
  Duration silence() const { return host_timeout + slack(); }
  /// Under Plan::freezes, workers run for so long after their agent is known to have been heard. The margin
  /// below `silence` is for clocks that drift.
  Duration running() const { return silence() - std::max(heartbeat, silence() / 25); }
  /// How long an agent that has lost tpurun has to find the replica.
  Duration handover() const { return kRedialLease + slack(); }
  /// How far back an agent and the replica can pick up their conversation.
  Duration backlog() const { return 2 * (silence() + handover()); }
};

/// A heartbeat a second, and beyond 50 hosts 50 a second from all of them together. Until a silence is
/// noticed it can pass for idleness, so the interval stays a small part of `finish.linger`.
inline Leases leases_of(const Plan& plan) {
  const Duration paced = std::min<Duration>(20ms * std::ssize(plan.hosts), plan.finish.linger / 8);
  const Duration longest = std::max<Duration>(plan.timeouts.host / 8, 10ms);
  return {plan.timeouts.host, std::min(std::max<Duration>(paced, 1s), longest)};
}

/// An agent and the replica both stop talking to a partner that has fallen silent. So when one of them gives
/// the other up, the other has no worker at work after this long.
inline Duration parting_lease(const Plan& plan) {
  return plan.freezes() ? 0ms : 2 * leases_of(plan).slack() + plan.timeouts.kill;
}

/// After this long without a supervisor, a host has no worker left.
inline Duration stopping_lease(const Plan& plan) {
  const Leases leases = leases_of(plan);
  return leases.silence() + (plan.may_detach() ? leases.handover() : 0ms) + plan.timeouts.kill + 1s;
}

/// A link leaves `dialing` within `timeouts.connect`, and `quiet` within the silence lease.
enum class LinkState : uint8_t {
  dialing,
  up,
  quiet,   ///< Silent or closed, and being redialled. What is known of the host may be stale.
  failed,  ///< It never came up.
  lost,
  closed,  ///< The agent has exited in order.
};

inline bool is_over(LinkState state) { return state >= LinkState::failed; }

}  // namespace tpurun
