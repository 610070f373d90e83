// The signals that tpurun is sent. They are only noted, so that every step can still end with a report.
#pragma once

#include <exception>
#include <vector>

#include "base/time.h"

namespace tpurun {

struct Interrupted : std::exception {};

/// From now on these and SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGUSR2 are caught, unless SIGHUP is ignored.
/// The first of `more` is a stop signal too, and is noted as SIGTERM.
void note_signals(const std::vector<int>& more = {});
/// From now on this one of `more`, or none for 0, is a stop signal too, and is noted as itself.
void interrupt_on(int signal);
/// The first stop signal that has come; 0 if none has.
int noted_stop_signal();
/// The same, and forgets it, so that what follows runs until another comes.
int take_stop_signal();
/// Sleeps. Throws Interrupted as soon as a stop signal has been noted.
void pause_for(Duration length);

/// Readable while `take_signals` has any.
int signals_fd();
/// Every signal since the last call, in order.
std::vector<int> take_signals();

}  // namespace tpurun
