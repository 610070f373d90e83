// tpurun-ctl: what a shell script uses to speak to tpurun.
#pragma once

#include "base/text.h"

namespace tpurun {

/// Takes the arguments after the program's name, and returns its exit status.
int run_ctl(const Strings& arguments);

}  // namespace tpurun
