#pragma once

#include "resolver/frameworks/seat.h"

namespace tpurun {

/// It is worked out once for a job, and the agent unfolds it, so that a launch stays linear in the hosts.
std::string folded_hosts(const Plan& plan);
/// What a worker gets on top of its host's environment, in order: later entries win.
Variables worker_variables(const Seat& seat, const std::string& hosts);
/// The same for any task. The workers' come first; a service is no rank, and gets no framework's variables.
Variables task_variables(const Plan& plan, const Layout& layout, size_t host, int task,
                         const std::string& hosts);

}  // namespace tpurun
