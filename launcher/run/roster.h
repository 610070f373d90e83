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

/// For a plan that keeps only some of its hosts. A service that loses all of its own goes to the chief.
void move_services(std::vector<Service>& services, const std::map<int, int>& new_index);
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
