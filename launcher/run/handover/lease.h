// The lease between an agent and the replica, as either end keeps it.
//
// An end that has heard nothing for a moment hangs up, so that the other is not led to think that it is
// heard. When the lease ends, the replica calls the host lost, and the agent stops its workers. That these
// two agree rests on clocks that run at about the same rate.
#pragma once

#include <optional>

#include "launcher/protocol/leases.h"

namespace tpurun::run {

class Lease {
 public:
  Lease(Leases leases, Time began) : leases_(leases), began_(began) {}

  void hear(Time now) { heard_at_ = now; }
  /// The other end may have heard this one then, though no answer has come.
  void note_call(Time now) { called_at_ = now; }

  Time began() const { return began_; }
  bool was_heard() const { return heard_at_.has_value(); }
  Time heard_at() const { return heard_at_.value_or(began_); }
  Time hang_up_at() const { return heard_at_ ? *heard_at_ + leases_.slack() : kNever; }
  Time end() const { return heard_at() + (heard_at_ ? leases_.silence() : leases_.handover()); }
  LinkState state(Time now) const {
    if (now >= end()) return LinkState::lost;
    return heard_at_ && now < hang_up_at() ? LinkState::up : LinkState::quiet;
  }
  /// Whether the other end's lease has run out with this one's, so that `parting_lease` holds.
  bool has_parted(Time now) const { return heard_at_ && now >= end() && called_at_ <= *heard_at_; }

 private:
  Leases leases_;
  Time began_, called_at_ = -kNever;
  std::optional<Time> heard_at_;
};

}  // namespace tpurun::run
