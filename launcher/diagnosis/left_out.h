// A job that fails for want of a file which is here, and which the sync has left out.
#pragma once

#include "launcher/supervisor/verdict.h"

namespace tpurun {

/// If the cause's lines miss such a file, its hint then names the rule that left the file out.
void hint_at_left_out(const Plan& plan, Finding& cause);

}  // namespace tpurun
