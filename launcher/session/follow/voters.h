// What the voters of a detached run have written down, as tpurun reads it from their hosts.
#pragma once

#include "launcher/record/journal.h"
#include "launcher/session/hosts/visit.h"

namespace tpurun {

struct VotersView {
  std::optional<run::Ledger> ledger;  ///< The newest that can be relied on.
  bool may_go_on = false;             ///< They may yet start another round.
  bool are_heard = false;             ///< Some that can be reached are with a majority.
  bool are_stuck = false;  ///< Too many have gone, or are alone, for another round. tpurun may do better.
  size_t reached = 0;
};

/// A ReadFiles that gives what `view_voters` needs, and sends `signal` unless that is 0.
ReadFiles peek_at_voter(const VoterPlace& place, int signal);
/// `answers` has one for each of the run's voters.
VotersView view_voters(const RunState& state, const std::vector<std::optional<FilesRead>>& answers);
/// Makes the state's hosts and spools those of that round.
void enter_round(RunState& state, const run::Ledger& ledger, size_t round);

/// For a look at a run that another tpurun may be following: the state as it is in the latest round. A
/// `signal` other than 0 goes to the voters.
struct LatestRound {
  RunState state;
  bool may_go_on = false;
  std::optional<Ending> ending;
};
LatestRound find_latest_round(RunState state, AgentImages agent, int signal = 0);

}  // namespace tpurun
