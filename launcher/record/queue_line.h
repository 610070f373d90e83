// This machine's queued runs that wait for the same hosts. Only the first two are logged in, and they hold
// the others' tickets there too, so that a long sweep costs no more logins than a short one.
//
// A run's place is a file, which it holds while it waits. Its name is the run's ticket, and it
// lists the hosts that the run waits for.
#pragma once

#include "base/file.h"
#include "base/time.h"
#include "resolver/plan/plan.h"

namespace tpurun {

struct Waiter {
  std::string ticket;
  Strings hosts;
};

/// A host as a place lists it.
std::string place_name(const Host& host);
/// Makes the file too. Throws std::system_error.
std::string new_place(const Plan& plan, const std::string& run_id);
inline std::string ticket_of(const std::string& place) { return leaf_of(place); }
inline std::string run_of(const std::string& ticket) { return ticket.substr(ticket.find('.') + 1); }
/// The tickets of all that wait in the same line, in order.
Strings tickets_beside(const std::string& place);
/// This machine's earlier runs that wait in the same line or for one of the same hosts, in order.
std::vector<Waiter> waiters_before(const std::string& place);
/// Blocks until it is near enough to the front to log in, or until the deadline. Throws Interrupted.
void await_front(const std::string& place, Time deadline);
/// Blocks until it is first, and whoever had the turn has let go of it. Empty at the deadline. Throws
/// Interrupted.
Fd await_turn(const std::string& place, Time deadline);

}  // namespace tpurun
