// Logging in through the system's ssh: its command line, and what its complaints mean.
#pragma once

#include "launcher/transport/access.h"

namespace tpurun {

/// `connect_patience` bounds the wait for the server's first word.
Strings openssh_arguments(const Host& host, const SshSettings& settings, bool may_prompt,
                          Duration connect_patience);

Failure explain_openssh_exit(const Access& access, int exit_code, std::string_view errors);

}  // namespace tpurun
