// What tpurun makes of the records on a detached run's hosts, and when it takes the run back from their
// voters.
//
// It only does so once a majority can no longer form, because too many voters have resigned. Any ledger that
// was ever chosen is then on the disk of one of those.
#pragma once

#include "launcher/run/handover/voter.h"

namespace tpurun::run {

struct VoterRecord {
  enum class Life : uint8_t {
    backed,  ///< It is with a majority.
    alone,
    down,  ///< Its host has rebooted, and it may join again.
    resigned
  };
  Life life = Life::resigned;
  PaxosRecord stored;
};

struct VotersView {
  std::optional<Ledger> ledger;   ///< The newest that can be relied on.
  bool may_go_on = false;         ///< They may yet start another round.
  bool are_heard = false;         ///< Some that can be reached are with a majority.
  bool are_stuck = false;         ///< They cannot start another round, and tpurun may do better.
  std::optional<size_t> inviter;  ///< It can bring back those that are down.
};

/// `records` has nothing for a host that does not answer. Nobody is invited without `invites`.
VotersView view_voters(const std::vector<std::optional<VoterRecord>>& records, const Plan& plan, bool invites,
                       const LedgerCodec& codec);

/// One host's part in a round.
struct SpoolRecord {
  bool is_live = false, has_lease_expired = false;
  std::optional<Ending> result;
};

struct RoundView {
  Seen seen;
  bool dismisses_voters = false;
};

/// The chief's record comes first. `round` is the one that they are of.
RoundView view_round(const std::vector<std::optional<SpoolRecord>>& records, size_t round,
                     const VotersView& voters);

}  // namespace tpurun::run
