// The way into one host: directly, through libssh2, through the system's ssh, or by the user's command.
#pragma once

#include "base/network.h"
#include "launcher/transport/ssh_keys.h"
#include "launcher/transport/ssh_settings.h"

namespace tpurun {

struct Access {
  Transport::Kind kind = Transport::Kind::local;  ///< Never `automatic`.
  SshSettings ssh;
  std::string ssh_command;  ///< For hints.

  // For libssh2 only.
  std::vector<Endpoint> endpoints;
  KnownKeys known;
  Strings key_files;
  bool key_file_first = false;
  bool has_other_keys = false;  ///< Ones that only OpenSSH can use.
};

/// Blocks on name lookup, files and `ssh -G`.
std::variant<Access, Failure> find_access(const Host& host, Transport::Kind wanted,
                                          SshConfiguration& configuration, Duration timeout);

}  // namespace tpurun
