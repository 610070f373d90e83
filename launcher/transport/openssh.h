// Logging in through the system's ssh: its command line, and what its complaints mean.
#pragma once

#include "launcher/transport/access.h"

namespace tpurun {

/// `connect_patience` bounds the wait for the server's first word.
Strings openssh_arguments(const Host& host, const SshSettings& settings, bool may_prompt,
                          Duration connect_patience);

/// For a person: a shell, or `script` if there is one.
Strings interactive_ssh_arguments(const Host& host, const SshSettings& settings, Duration connect_patience,
                                  const std::string& script);
Failure explain_openssh_exit(const Access& access, int exit_code, std::string_view errors);

}  // namespace tpurun
