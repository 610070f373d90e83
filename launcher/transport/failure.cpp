#include "launcher/transport/failure.h"

#include <fmt/core.h>
#include <cerrno>

#include "base/text.h"
#include "launcher/transport/shell.h"

namespace tpurun {

Failure unknown_name() {
  return {Problem::unknown_host, "no such host name",
          "check the spelling, or give the name an address in ~/.ssh/config"};
}

Failure connect_failed(int error_number, int port) {
  if (error_number == ECONNREFUSED) {
    return {Problem::refused, fmt::format("connection refused on port {}", port),
            "check that sshd is running there, and on that port"};
  }
  const char* hint = "check that the host is up, and that no firewall stands in the way";
  if (error_number == ETIMEDOUT)
    return {Problem::connect_timeout, fmt::format("timed out connecting to port {}", port), hint};
  return {Problem::unreachable, "unreachable: " + lower(error_text(error_number)), hint};
}

Failure dropped_early() {
  return {Problem::dropped, "the server closed the connection before the login",
          "its sshd may be overloaded or may have blocked this machine; see MaxStartups",
          Failure::Next::retry};
}

Failure key_rejected(const std::string& user, const std::string& ssh_command) {
  return {Problem::key_rejected, fmt::format("key rejected for user `{}` (permission denied)", user),
          fmt::format("set `ssh.username` and `ssh.key_file`, or load the key with ssh-add; try `{} true`",
                      ssh_command)};
}

Failure host_key_changed(const std::string& known_as, const std::string& file) {
  return {Problem::host_key_changed, "the host key has changed, so this may not be the machine that you know",
          fmt::format("if it was reinstalled, forget the old key: ssh-keygen -f {} -R {}", shell_quote(file),
                      shell_quote(known_as))};
}

Failure host_key_unknown(const std::string& ssh_command) {
  return {Problem::host_key_unknown, "the host key is unknown, and checking is strict",
          fmt::format("check and accept it once with `{} true`, or set `ssh.host_keys: accept-new`",
                      ssh_command)};
}

Failure no_container(std::string_view reason) {
  const bool is_locked_out = contains(reason, "permission denied") && contains(reason, "docker.sock");
  return {Problem::container, std::string(reason),
          is_locked_out
              ? "add the user to the group `docker`, or set `container.sudo: true`"
              : "check `container`, and that the engine can run the image at a prompt on that host"};
}

std::string last_words(std::string_view text) {
  Strings lines;
  for (const std::string_view line : split(text, '\n')) {
    if (!trim(line).empty()) lines.emplace_back(trim(line).substr(0, 200));
    if (lines.size() > 2) lines.erase(lines.begin());
  }
  return join(lines, "; ");
}

Failure shell_ended(std::string_view errors) {
  const std::string said = last_words(errors);
  return {Problem::no_agent,
          "the connection ended before the agent started" + (said.empty() ? "" : ": " + said),
          "check that this account can run `sh` there, and that its start-up files do not exit"};
}

}  // namespace tpurun
