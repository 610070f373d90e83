// How `ssh HOST` would log in, with the spec's own settings on top.
#pragma once

#include <future>
#include <map>
#include <mutex>
#include <variant>

#include "base/text.h"
#include "base/time.h"
#include "launcher/transport/failure.h"
#include "resolver/plan/plan.h"

namespace tpurun {

// Which hosts ssh's configuration might affect.
//
// ssh alone interprets its configuration, through `ssh -G`. That costs 7 ms a call, so this scan finds
// the hosts for which it can be skipped, and those that can share one answer.

class SshConfigScan {
 public:
  /// A relative `Include` in `path` starts at `include_folder`.
  void add_file(const std::string& path, const std::string& include_folder, const std::string& home);

  /// Empty if no setting that matters can apply to `host`; equal for hosts that get the same settings.
  std::string signature(const std::string& host) const;

  bool hashes_known_hosts() const { return hashes_known_hosts_; }
  bool orders_key_exchanges() const { return orders_key_exchanges_; }

 private:
  struct Section {
    Strings patterns;
    std::string settings;
    bool depends_on_name = false;
  };
  void scan(const std::string& path, const std::string& include_folder, const std::string& home, int depth);
  void add_setting(const std::string& keyword, std::string_view value);

  std::vector<Section> sections_;
  bool hashes_known_hosts_ = false, orders_key_exchanges_ = false;
};

/// ssh's pattern lists: `*` and `?` are wildcards, and a match of a pattern that begins with `!` rules out.
bool matches_ssh_patterns(const Strings& patterns, const std::string& name);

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
