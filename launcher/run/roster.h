// Which hosts an attempt runs on. Each host of the spec has a seat, which keeps its ranks whoever sits in it.
#pragma once

#include <map>

#include "launcher/supervisor/verdict.h"

namespace tpurun::run {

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

}  // namespace tpurun::run
