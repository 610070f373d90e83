// What a process is blocked on, by the system call that each of its threads is in.
#pragma once

#include <sys/types.h>

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

struct Waits {
  Wait main_thread = Wait::unknown;
  bool cannot_wake = false;  ///< Each thread waits for a lock, a child or a pipe, with no timeout.
  bool only_serves = false;  ///< The same, but for some that wait for a caller.
};

/// The kernel shows this only to whoever may trace the process. Otherwise it is unknown.
Waits read_waits(pid_t pid);

}  // namespace tpurun::agent
