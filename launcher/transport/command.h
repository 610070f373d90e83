// Transports that are a program which runs the words after it on a host: srun, or the user's own.
#pragma once

#include <string_view>

#include "base/text.h"
#include "launcher/transport/failure.h"
#include "resolver/plan/plan.h"

namespace tpurun {

/// Empty for this machine itself.
Strings transport_command(const Transport& transport, const Host& host, bool with_terminal);
Failure explain_command_exit(int exit_code, std::string_view errors);
Failure explain_srun_exit(int exit_code, std::string_view errors);

}  // namespace tpurun
