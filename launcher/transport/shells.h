// The kinds of shell, and the programs that give one.
#pragma once

#include "launcher/transport/access.h"
#include "launcher/transport/event_loop.h"
#include "launcher/transport/shell.h"

namespace tpurun {

// A shell that a program of this machine gives: sh itself, ssh, or the user's own transport command.

/// Explains the program's end from its exit code and its stderr.
using ExplainExit = std::function<Failure(int exit_code, std::string_view errors)>;

/// Throws std::system_error.
std::shared_ptr<Shell> open_child_shell(EventLoop& loop, const Strings& arguments, bool may_prompt,
                                        ExplainExit explain);

// A shell over libssh2, driven by the event loop. It costs a fraction of an ssh process.

/// `connect_patience` bounds the TCP connection alone.
std::shared_ptr<Shell> open_libssh2_shell(EventLoop& loop, std::shared_ptr<Access> access,
                                          Duration connect_patience);

// Transports that are a program which runs the words after it on a host: srun, kubectl, or the user's own.

/// Empty for this machine itself.
Strings transport_command(const Transport& transport, const Host& host, bool with_terminal);
Strings pod_command(Strings kubectl, const std::string& pod, bool with_terminal);

Failure explain_kubectl_exit(int exit_code, std::string_view errors);
Failure explain_command_exit(int exit_code, std::string_view errors);
Failure explain_srun_exit(int exit_code, std::string_view errors);

// Logging in through the system's ssh: its command line, and what its complaints mean.

/// `connect_patience` bounds the wait for the server's first word.
Strings openssh_arguments(const Host& host, const SshSettings& settings, bool may_prompt,
                          Duration connect_patience);

/// For a person: a shell, or `script` if there is one.
Strings interactive_ssh_arguments(const Host& host, const SshSettings& settings, Duration connect_patience,
                                  const std::string& script);
Failure explain_openssh_exit(const Access& access, int exit_code, std::string_view errors);

}  // namespace tpurun
