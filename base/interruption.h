// The signals that tpurun is sent. They are only noted, so that every step can still end with a report.
#pragma once

#include <exception>
#include <vector>

#include "base/time.h"

namespace tpurun {

struct Interrupted : std::exception {};

/// From now on SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGUSR2 are caught, unless SIGHUP is ignored.
void note_signals();
/// While this is set, blocking calls end as they do after a stop signal.
void set_interrupted(bool is_interrupted);
/// The first stop signal that has come, or SIGTERM while `set_interrupted` holds; otherwise 0.
int noted_stop_signal();
/// The first stop signal that has come, or 0. It is forgotten, so that what follows runs until another comes.
int take_stop_signal();
/// Sleeps. Throws Interrupted as soon as a stop signal has been noted.
void pause_for(Duration length);

/// Readable while `take_signals` has any.
int signals_fd();
/// Every signal since the last call, in order.
std::vector<int> take_signals();

}  // namespace tpurun
