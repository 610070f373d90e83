// What the processes of one task amount to: which of them may still have work before them.
#pragma once

#include <map>

#include "launcher/protocol/reports.h"

namespace tpurun::supervision {

using Processes = std::vector<ProcessView>;

/// From the least to the most that a process may yet do.
enum class Prospect : uint8_t {
  nothing,  ///< A lone `sleep`, a monitor, a daemon that only listens, or a filter with nothing to pass on.
  daemon,   ///< It only serves others, but has timers or connections that may wake it.
  stuck,    ///< Only another process of the job can wake it.
  work,     ///< It may have work before it.
};

/// By pid.
std::map<int, Prospect> prospects_of(const Processes& processes);

/// Whether it is seen to work right now.
inline bool is_at_work(const ProcessView& process) { return process.busy || process.disk_wait; }

/// Whether some of the processes are `chosen`, and all the others are below those, only wait for them, or
/// only serve.
bool nothing_matters_but(const Processes& processes, const std::function<bool(const ProcessView&)>& chosen,
                         bool has_launcher);

}  // namespace tpurun::supervision
