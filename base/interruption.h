// Ctrl-C and its like during the blocking steps before a job starts, which must still end with a report.
#pragma once

#include <exception>

#include "base/time.h"

namespace tpurun {

struct Interrupted : std::exception {};

/// From now on SIGINT, SIGTERM and SIGHUP are only noted, unless SIGHUP is ignored.
void note_stop_signals();
/// The first that has come; 0 if none has.
int noted_stop_signal();
/// Sleeps. Throws Interrupted as soon as a stop signal has been noted.
void pause_for(Duration length);

}  // namespace tpurun
