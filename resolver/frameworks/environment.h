#pragma once

#include "resolver/frameworks/seat.h"

namespace tpurun {

/// What a worker gets on top of its host's environment, in order: later entries win.
Variables worker_variables(const Seat& seat);

}  // namespace tpurun
