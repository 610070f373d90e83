// How `ssh HOST` would log in, with the spec's own settings on top.
#pragma once

#include <future>
#include <map>
#include <mutex>
#include <variant>

#include "base/time.h"
#include "launcher/transport/failure.h"
#include "launcher/transport/ssh_config_scan.h"
#include "resolver/plan/plan.h"

namespace tpurun {

struct SshSettings {
  std::string hostname, user;
  int port = 22;
  std::string known_as;  ///< Its name in known_hosts.
  Strings identity_files;
  bool identities_only = false;
  Strings known_hosts_files;  ///< New keys go to the first.
  bool hash_known_hosts = false;
  HostKeys host_keys = HostKeys::accept_new;
  std::string jump;
  bool proxied = false;
  /// As ssh lists them; empty when it was not asked.
  std::string key_exchanges, ciphers, macs, host_key_algorithms;
  bool key_exchanges_chosen = false;
  bool carries_bulk = false;  ///< The cipher's speed matters.
  std::string needs_openssh;  ///< The setting that libssh2 cannot honour, if any.
};

/// Safe to use from several threads. It may block.
class SshConfiguration {
 public:
  /// Asks ssh only if a configuration might affect the host, or if `always_ask`.
  std::variant<SshSettings, Failure> settings_for(const Host& host, bool always_ask, Duration timeout);

  const std::string& local_user();

 private:
  using Answer = std::variant<std::map<std::string, Strings>, Failure>;
  void load();
  Answer ask_ssh(const Host& host, const std::string& signature, Duration timeout);

  std::once_flag loaded_;
  std::string user_, home_;
  SshConfigScan scan_;
  std::mutex mutex_;
  std::map<std::string, std::shared_future<Answer>> answers_;
};

/// "ssh" with the configuration file that TPURUN_SSH_CONFIG names, if any.
Strings ssh_program();
/// The flags that carry the spec's user, port, key and nothing else.
Strings ssh_login_flags(const Login& login);
/// What a person would type to log in to the host.
std::string ssh_command_for(const Host& host);

}  // namespace tpurun
