#include "launcher/transport/shells.h"

#include <fmt/core.h>

namespace tpurun {
namespace {

void add_option(Strings& arguments, std::string option) { append(arguments, {"-o", std::move(option)}); }

/// Puts `fast` first among the algorithms that the configuration allows, if it is one of them.
void prefer(Strings& arguments, const char* option, const std::string& allowed, std::string_view fast) {
  Strings algorithms = strings_of(split(allowed, ','));
  const auto found = std::ranges::find(algorithms, fast);
  if (found == algorithms.end()) return;
  std::rotate(algorithms.begin(), found, found + 1);
  add_option(arguments, fmt::format("{}={}", option, join(algorithms, ",")));
}

/// What holds for the host and for a jump host alike.
Strings common_arguments(const SshSettings& settings, bool may_prompt, Duration connect_patience) {
  Strings arguments = ssh_program();
  if (!may_prompt) add_option(arguments, "BatchMode=yes");
  add_option(arguments, fmt::format("ConnectTimeout={}",
                                    std::clamp<int64_t>((connect_patience.count() + 999) / 1000, 1, 86400)));
  add_option(arguments, settings.host_keys == HostKeys::strict ? "StrictHostKeyChecking=yes"
                                                               : "StrictHostKeyChecking=accept-new");
  if (settings.host_keys == HostKeys::off) {
    add_option(arguments, "UserKnownHostsFile=/dev/null");
    add_option(arguments, "GlobalKnownHostsFile=/dev/null");
  }
  // OpenSSH's first choice, sntrup761, makes a login three times slower.
  if (!settings.key_exchanges_chosen)
    prefer(arguments, "KexAlgorithms", settings.key_exchanges, "curve25519-sha256");
  if (settings.carries_bulk) prefer(arguments, "Ciphers", settings.ciphers, "aes128-gcm@openssh.com");
  return arguments;
}

/// Unlike ssh's own -J, this gives the jump hosts the spec's key and host key policy too.
std::string proxy_command(Strings common, std::string_view jumps, const Login& login) {
  const size_t comma = jumps.rfind(',');
  if (comma != std::string_view::npos)
    add_option(common, "ProxyCommand=" + proxy_command(common, jumps.substr(0, comma), login));
  if (!login.key_file.empty()) append(common, {"-i", login.key_file});
  std::string hop(jumps.substr(comma + 1));
  if (const size_t colon = hop.rfind(':');
      colon != std::string::npos && (hop.find(':') == colon || hop[colon - 1] == ']')) {
    append(common, {"-p", hop.substr(colon + 1)});
    hop.resize(colon);
  }
  std::erase_if(hop, [](char c) { return c == '[' || c == ']'; });
  return replace_all(shell_words(common), "%", "%%") + " -W '[%h]:%p' -- " +
         replace_all(shell_quote(hop), "%", "%%");
}

void add_cloud_options(Strings& arguments, const CloudLogin& cloud) {
  if (!cloud.proxy_command.empty()) add_option(arguments, "ProxyCommand=" + cloud.proxy_command);
  if (cloud.host_key_alias.empty()) return;
  std::string files;
  for (const std::string& path : cloud.known_hosts_files)
    files += fmt::format(R"( "{}")", replace_all(path, "%", "%%"));
  for (const std::string& option : {"HostKeyAlias=" + cloud.host_key_alias, "UserKnownHostsFile" + files})
    add_option(arguments, option);
  for (const char* option : {"CheckHostIP=no", "HashKnownHosts=no", "UpdateHostKeys=no"})
    add_option(arguments, option);
}

Strings route_arguments(const Host& host, const SshSettings& settings, bool may_prompt,
                        Duration connect_patience) {
  Strings arguments = common_arguments(settings, may_prompt, connect_patience);
  if (!settings.jump.empty()) {
    // That the cloud has published the host's key makes no jump host's known.
    SshSettings hop = settings;
    if (!host.login.cloud.host_keys.empty())
      hop.host_keys = host.login.host_keys.value_or(HostKeys::accept_new);
    add_option(arguments, "ProxyCommand=" + proxy_command(common_arguments(hop, may_prompt, connect_patience),
                                                          settings.jump, host.login));
  }
  add_cloud_options(arguments, host.login.cloud);
  for (std::string& flag : ssh_login_flags(host.login)) arguments.push_back(std::move(flag));
  return arguments;
}

Failure explain_login(const Access& access, std::string_view errors) {
  const SshSettings& ssh = access.ssh;
  const auto says = [&](std::string_view text) { return contains(errors, text); };
  if (says("HOST IDENTIFICATION HAS CHANGED")) {
    return host_key_changed(ssh.known_as, ssh.known_hosts_files.empty() ? "" : ssh.known_hosts_files[0]);
  }
  if (says("REVOKED")) return {Problem::host_key_changed, "the host key has been revoked"};
  if (says("Host key verification failed")) return host_key_unknown(access.ssh_command);
  if (says("UNPROTECTED PRIVATE KEY")) {
    return {Problem::key_unprotected, "ssh ignores the key file, because other users can read it",
            "run chmod 600 on it"};
  }
  if (says("Permission denied") || says("Too many authentication failures"))
    return key_rejected(ssh.user, access.ssh_command);
  if (says("Could not resolve hostname") || says("Name or service not known") || says("in name resolution"))
    return unknown_name();
  for (const int error : {ECONNREFUSED, ETIMEDOUT, EHOSTUNREACH, ENETUNREACH}) {
    if (says(error_text(error))) return connect_failed(error, ssh.port);
  }
  if (says("open failed"))
    return {Problem::ssh, "the jump host would not connect to it: " + last_words(errors)};
  if (says("_exchange_identification") || says("Connection reset by") || says("Connection closed by"))
    return dropped_early();
  return {Problem::ssh, "ssh failed: " + last_words(errors),
          fmt::format("try `{} true`", access.ssh_command)};
}

}  // namespace

Strings openssh_arguments(const Host& host, const SshSettings& settings, bool may_prompt,
                          Duration connect_patience) {
  Strings arguments = route_arguments(host, settings, may_prompt, connect_patience);
  // Use a master that the user has opened, but never become one that would outlive the run.
  for (const char* option : {"ControlMaster=no", "RemoteCommand=none", "ClearAllForwardings=yes",
                             "PermitLocalCommand=no", "LogLevel=INFO"}) {
    add_option(arguments, option);
  }
  append(arguments, {"-T", "-x", "-e", "none", "--", host.address, "sh"});
  return arguments;
}

Strings interactive_ssh_arguments(const Host& host, const SshSettings& settings, Duration connect_patience,
                                  const std::string& script) {
  Strings arguments = route_arguments(host, settings, true, connect_patience);
  append(arguments, {"--", host.address});
  if (!script.empty()) arguments.push_back(script);
  return arguments;
}

Failure explain_openssh_exit(const Access& access, int exit_code, std::string_view errors) {
  if (exit_code == 127 && errors.starts_with("ssh: command not found")) {
    return {Problem::transport, "this login needs the ssh program, which is not installed",
            "install OpenSSH's client"};
  }
  if (exit_code != 255) return shell_ended(errors);
  Failure failure = explain_login(access, errors);
  if (!access.ssh.jump.empty()) {
    // The jump host's own ssh writes to the same stderr; only "open failed" comes from beyond it.
    const bool at_jump = contains(errors, "UNKNOWN port") || contains(errors, "closed by remote host");
    const bool beyond = !at_jump || contains(errors, "open failed");
    failure.reason += fmt::format(", {} the jump host {}", beyond ? "behind" : "at", access.ssh.jump);
    if (!beyond && failure.next == Failure::Next::give_up)
      failure.hint = "ssh said: " + last_words(errors.substr(0, errors.find("kex_exchange")));
  }
  return failure;
}

}  // namespace tpurun
