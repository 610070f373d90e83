// Putting an exit into words, and picking the lines of a log that matter.
#pragma once

#include "launcher/protocol/messages.h"

namespace tpurun {

/// "was killed by SIGSEGV", to follow the name of a task.
std::string describe_exit(const Exited& exited);

/// The last lines that are not blank, each cut to a width that can be shown.
Strings last_lines(std::string_view log, size_t most);

}  // namespace tpurun
