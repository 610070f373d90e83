#include "launcher/transport/ssh_settings.h"

#include <fmt/core.h>
#include <pwd.h>

#include <array>

#include "base/child.h"
#include "launcher/transport/shell.h"

namespace tpurun {
namespace {

using Values = std::map<std::string, Strings>;

std::string first(const Values& values, const std::string& key) {
  const auto found = values.find(key);
  return found == values.end() || found->second[0] == "none" ? "" : found->second[0];
}

std::string setting_beyond_libssh2(const Values& values) {
  for (const char* key :
       {"proxycommand", "certificatefile", "pkcs11provider", "controlpath", "bindaddress", "bindinterface",
        "setenv", "knownhostscommand", "identityagent", "revokedhostkeys"}) {
    if (!first(values, key).empty()) return key;
  }
  static const std::map<std::string, Strings> kUsual{{"forwardagent", {"no"}},
                                                     {"hostbasedauthentication", {"no"}},
                                                     {"gssapidelegatecredentials", {"no"}},
                                                     {"pubkeyauthentication", {"true", "yes"}},
                                                     {"verifyhostkeydns", {"false", "no"}},
                                                     {"nohostauthenticationforlocalhost", {"no"}},
                                                     {"addressfamily", {"any"}}};
  for (const auto& [key, usual] : kUsual) {
    if (values.contains(key) && !has(usual, first(values, key))) return key;
  }
  return {};
}

void apply(const Values& values, SshSettings& settings) {
  if (values.contains("hostname")) settings.hostname = first(values, "hostname");
  settings.user = first(values, "user");
  settings.port = number_in<int>(first(values, "port"), 22);
  settings.known_as = first(values, "hostkeyalias");
  settings.identity_files = values.contains("identityfile") ? values.at("identityfile") : Strings{};
  settings.identities_only = first(values, "identitiesonly") == "yes";
  const std::string files = first(values, "userknownhostsfile") + " " + first(values, "globalknownhostsfile");
  settings.known_hosts_files = strings_of(words(files));
  settings.hash_known_hosts = first(values, "hashknownhosts") == "yes";
  const std::string checking = first(values, "stricthostkeychecking");
  if (checking == "true") settings.host_keys = HostKeys::strict;
  if (checking == "false") settings.host_keys = HostKeys::off;
  settings.jump = first(values, "proxyjump");
  settings.proxied = !first(values, "proxycommand").empty();
  settings.key_exchanges = first(values, "kexalgorithms");
  settings.ciphers = first(values, "ciphers");
  settings.macs = first(values, "macs");
  settings.host_key_algorithms = first(values, "hostkeyalgorithms");
  settings.needs_openssh = setting_beyond_libssh2(values);
}

void apply(const CloudLogin& cloud, SshSettings& settings) {
  if (!cloud.proxy_command.empty()) {
    settings.jump.clear();
    settings.proxied = true;
    settings.needs_openssh = "a tunnel";
  }
  if (cloud.host_key_alias.empty()) return;
  settings.known_as = cloud.host_key_alias;
  settings.known_hosts_files = cloud.known_hosts_files;
  settings.hash_known_hosts = false;
  if (!cloud.host_keys.empty() && settings.host_keys != HostKeys::off) settings.host_keys = HostKeys::strict;
}

void expand_paths(SshSettings& settings, const std::string& home) {
  for (Strings* paths : {&settings.identity_files, &settings.known_hosts_files}) {
    for (std::string& path : *paths) {
      path = expand_home(path, home);
      if (path.find_first_of("%$") != std::string::npos || path.starts_with('~'))
        settings.needs_openssh = path;
    }
  }
}

}  // namespace

Strings ssh_program() {
  const std::string file = environment_value("TPURUN_SSH_CONFIG");
  return file.empty() ? Strings{"ssh"} : Strings{"ssh", "-F", file};
}

Strings ssh_login_flags(const Login& login) {
  Strings flags;
  if (!login.username.empty()) append(flags, {"-l", login.username});
  if (login.port) append(flags, {"-p", std::to_string(*login.port)});
  if (!login.key_file.empty()) append(flags, {"-i", login.key_file});
  return flags;
}

std::string ssh_command_for(const Host& host) {
  std::string command = "ssh";
  for (const std::string& flag : ssh_login_flags(host.login)) command.append(" ").append(shell_quote(flag));
  if (!host.login.jump.empty()) command.append(" -J ").append(shell_quote(host.login.jump));
  return command + " " + host.address;
}

void SshConfiguration::load() {
  std::call_once(loaded_, [this] {
    // Like ssh, go by the account and not by $HOME.
    passwd account{};
    passwd* found = nullptr;
    std::array<char, 16384> buffer;
    getpwuid_r(getuid(), &account, buffer.data(), buffer.size(), &found);
    user_ = found != nullptr ? account.pw_name : environment_value("USER");
    home_ = found != nullptr ? account.pw_dir : environment_value("HOME");
    const std::string chosen = environment_value("TPURUN_SSH_CONFIG");
    scan_.add_file(chosen.empty() ? home_ + "/.ssh/config" : chosen, home_ + "/.ssh", home_);
    if (chosen.empty()) scan_.add_file("/etc/ssh/ssh_config", "/etc/ssh", home_);
  });
}

const std::string& SshConfiguration::local_user() {
  load();
  return user_;
}

SshConfiguration::Answer SshConfiguration::ask_ssh(const Host& host, const std::string& signature,
                                                   Duration timeout) {
  const auto ask = [host, timeout]() -> Answer {
    Strings arguments = ssh_program();
    for (const std::string& flag : ssh_login_flags({host.login.username, host.login.port}))
      arguments.push_back(flag);
    append(arguments, {"-G", "--", host.address});
    const auto finished = run_to_end(arguments, timeout);
    if (finished && finished->exit_code == 127) return Values{};  // Without ssh, its settings mean nothing.
    if (!finished || finished->exit_code != 0) {
      return Failure{
          Problem::ssh_config,
          "ssh cannot read its configuration: " + (finished ? last_words(finished->err) : "timed out"),
          fmt::format("try `ssh -G {}`", host.address)};
    }
    Values values;
    for (const std::string_view line : split(finished->out, '\n')) {
      const size_t space = line.find(' ');
      if (space != std::string_view::npos)
        values[std::string(line.substr(0, space))].emplace_back(line.substr(space + 1));
    }
    // Other hosts share this answer, and keep their own names.
    if (lower(first(values, "hostname")) == lower(host.address)) values.erase("hostname");
    return values;
  };
  std::unique_lock lock(mutex_);
  auto& slot = answers_[fmt::format("{} {} {}", host.login.username, host.login.port.value_or(0), signature)];
  if (!slot.valid()) slot = std::async(std::launch::deferred, ask);
  const std::shared_future<Answer> answer = slot;
  lock.unlock();
  return answer.get();
}

std::variant<SshSettings, Failure> SshConfiguration::settings_for(const Host& host, bool always_ask,
                                                                  Duration timeout) {
  load();
  SshSettings settings{.hostname = host.address,
                       .user = host.login.username.empty() ? user_ : host.login.username,
                       .port = host.login.port.value_or(22),
                       .identity_files = {"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa",
                                          "~/.ssh/id_ed25519_sk", "~/.ssh/id_ecdsa_sk"},
                       .known_hosts_files = {"~/.ssh/known_hosts", "~/.ssh/known_hosts2",
                                             "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"},
                       .hash_known_hosts = scan_.hashes_known_hosts(),
                       .key_exchanges_chosen = scan_.orders_key_exchanges()};
  if (const std::string signature = scan_.signature(host.address); always_ask || !signature.empty()) {
    const Answer answer = ask_ssh(host, signature, timeout);
    if (const auto* failure = std::get_if<Failure>(&answer)) return *failure;
    if (const auto& values = std::get<Values>(answer); !values.empty()) apply(values, settings);
  }
  expand_paths(settings, home_);
  if (!host.login.key_file.empty()) settings.identity_files = {host.login.key_file};
  settings.host_keys = host.login.host_keys.value_or(settings.host_keys);
  if (!host.login.jump.empty()) settings.jump = host.login.jump;
  if (!settings.jump.empty()) {
    settings.proxied = true;
    settings.needs_openssh = "a jump host";
  }
  apply(host.login.cloud, settings);
  if (settings.known_as.empty()) {
    const std::string name = lower(settings.hostname);
    settings.known_as = settings.port == 22 ? name : fmt::format("[{}]:{}", name, settings.port);
  }
  return settings;
}

}  // namespace tpurun
