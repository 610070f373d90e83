#pragma once

#include "resolver/frameworks/seat.h"

namespace tpurun {

/// What a worker gets on top of its host's environment, in order: later entries win.
Variables worker_variables(const Seat& seat);
/// A service is no rank, and gets no framework's variables.
Variables service_variables(const Plan& plan, const Layout& layout, size_t host);

}  // namespace tpurun
