// The supervisor's rules, one file each. Every one looks at the job as it stands and may run any number
// of times; none waits for anything without a deadline.
#pragma once

#include "launcher/supervisor/job.h"

namespace tpurun::supervision {

// startup.cpp
void prepare_host(Job& job, int index);
void advance_startup(Job& job);

// addresses.cpp
/// Asks the hosts to try the chief's addresses, where that is needed.
void begin_probing(Job& job);
/// Whether each host's addresses are now in the layout.
bool finish_probing(Job& job);

// failure.cpp
void watch_for_failure(Job& job);

// interruption.cpp
void on_signal(Job& job, int signal);
void watch_for_interruption(Job& job);

// finishing.cpp
void watch_for_finish(Job& job);

// stopping.cpp
/// SIGTERM now, and SIGKILL after `patience`.
void stop_all(Job& job, Duration patience);
void advance_stopping(Job& job);

}  // namespace tpurun::supervision
