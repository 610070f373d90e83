// What the earlier attempts of a run have left.
#pragma once

#include <map>
#include <set>

#include "launcher/supervisor/verdict.h"

namespace tpurun::run {

// Which hosts an attempt runs on. Each host of the spec has a seat, which keeps its ranks whoever sits in it.

struct Roster {
  Strings seats;    ///< Who had each in the last attempt. An empty one has the empty name.
  Strings absent;   ///< They are only tried if the attempt cannot do without them.
  Strings shunned;  ///< They have failed too often, and only sit where no spare can.
};

/// Leaves the plan with those of its hosts, in that order, and without spares.
void keep_hosts(Plan& plan, const Strings& names);
/// `now`, in such an order that whoever was among `before` has the same place.
Strings keep_places(Strings before, Strings now);

/// `listed` has the hosts and spares as the spec lists them. Whoever gets no seat is a spare of the result.
Plan seat_hosts(Plan listed, const Roster& roster);
Strings seats_of(const Plan& seated);
/// Whether an attempt can start without any absent host.
bool has_enough_hosts(const Plan& plan, const Roster& roster);
/// After an attempt on `seated`. `before` is the verdict of the attempt before it, if there was one.
Roster roster_after(const Plan& seated, Roster roster, const Ending& ending, const Verdict* before);
/// "h5 takes the place of h2", for each seat that has changed hands.
Strings describe_changes(const Strings& before, const Strings& after);

/// The part of an attempt in which its workers trained to some purpose. Times count from the run's beginning.
struct Stint {
  Time from{}, until{};
  bool has_saved = false;  ///< It has made a new checkpoint.
  bool can_step_back = false;
  Time stepped{}, faulted{}, noticed{};  ///< Its first step, its fault and its verdict; 0 if unknown.
  bool operator==(const Stint&) const = default;
};
/// `origin` is when the attempt began.
inline Stint stint_of(const Ending& ending, Time origin) {
  const Summary& summary = ending.summary;
  const Time from = origin + summary.launched_at.value_or(ending.verdict.at());
  return {from,
          summary.launched_at ? std::max(from, origin + summary.useful_until) : from,
          summary.has_saved,
          summary.can_step_back,
          origin + summary.stepped_at.value_or(0ms),
          origin + summary.faulted_at.value_or(ending.verdict.at()),
          origin + ending.verdict.at()};
}

struct History {
  std::vector<Verdict> verdicts;
  std::vector<int> outputs_written;
  Duration hook_time{};  ///< Of the `before_attempt` hooks that succeeded.
  HostFiles unfetched;   ///< Outputs that were written, and are not here.
  Roster roster;
  std::vector<Stint> stints;        ///< One for each verdict.
  std::optional<size_t> step_back;  ///< The attempt that tries the checkpoint before the newest.
  std::set<uint64_t> set_up;

  bool has_saved() const { return any_of(stints, &Stint::has_saved); }
  /// Tells the next attempt's plan of it.
  void inform(Plan& plan) const {
    plan.time_spent = spent();
    plan.outputs_written_earlier = outputs_written;
    plan.has_saved_earlier = has_saved();
    plan.set_up.assign(set_up.begin(), set_up.end());
    plan.steps_back = step_back == verdicts.size();
  }
  /// Of `timeouts.job`.
  Duration spent() const {
    Duration sum = hook_time;
    for (const Verdict& earlier : verdicts) sum += earlier.at();
    return sum;
  }
};

/// One try at an attempt, on the hosts of a detached run. The first is the one that tpurun has started.
struct Round {
  int attempt = 0;
  Strings seats;
  Time origin{};
  std::optional<Ending> ending;
};

/// All that the voters of a detached run agree on. A later tpurun must be able to read it.
struct Ledger {
  std::vector<Round> rounds;
  History history;            ///< Before the last round.
  bool is_confirmed = false;  ///< tpurun is known to have left the run to them.
  bool is_final = false;      ///< They will start no other round.
  bool was_stopped = false;
};

}  // namespace tpurun::run
