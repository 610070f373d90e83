// The command line: every subcommand and flag.
#pragma once

#include "base/text.h"

namespace tpurun {

/// Runs what the arguments after the program's name ask for, and gives the exit status.
int obey_command_line(const Strings& arguments);

}  // namespace tpurun
