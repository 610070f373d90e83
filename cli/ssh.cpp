// tpurun ssh
#include <fmt/core.h>

#include <sys/wait.h>
#include <csignal>
#include "base/interruption.h"
#include "base/process.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "launcher/provider/provider.h"
#include "launcher/record/run_directory.h"
#include "launcher/transport/shells.h"

namespace tpurun {
namespace {

const Host& choose_host(const Plan& plan, const std::string& wanted) {
  Strings names;
  for (const Host& host : plan.hosts) {
    if (wanted.empty() || lower(host.name) == lower(wanted) || host.address == wanted) return host;
    names.push_back(host.name);
  }
  if (const auto index = number_in<size_t>(wanted, -1); index < plan.hosts.size()) return plan.hosts[index];
  throw UsageError(fmt::format("{} is neither a host of the job nor an index below {}\n  help: {}", wanted,
                               names.size(), suggest(wanted, names)));
}

Strings login_arguments(const Plan& plan, const Host& host, const Strings& command) {
  SshConfiguration configuration;
  const auto find = [&](Transport::Kind kind) {
    auto found = find_access(host, kind, configuration, plan.timeouts.connect);
    if (const auto* failure = std::get_if<Failure>(&found))
      throw std::runtime_error(fmt::format("{}: {}", host.name, failure->reason));
    return std::get<Access>(std::move(found));
  };
  // As ssh would: one word is a shell string.
  Strings words;
  for (const std::string& word : command) words.push_back(command.size() == 1 ? word : shell_quote(word));
  const std::string script = join(words, " ");
  const Transport::Kind kind = find(plan.transport.kind).kind;
  if (kind == Transport::Kind::libssh2 || kind == Transport::Kind::openssh)
    return interactive_ssh_arguments(host, find(Transport::Kind::openssh).ssh, plan.timeouts.connect, script);
  Strings arguments = transport_command(plan.transport, host, script.empty() && isatty(STDIN_FILENO) == 1);
  append(arguments, {"sh", "-c", script.empty() ? R"(exec "${SHELL:-sh}" -i)" : script});
  return arguments;
}

}  // namespace

int ssh_command(Request request, const std::string& wanted) {
  const Strings command = std::exchange(request.command, {});
  request.via = "";
  const std::unique_ptr<Provider> provider = Provider::open(std::move(request));
  if (!provider) return exit_status::kUsage;
  note_signals();
  Fleet fleet(embedded_agents());
  const Plan plan = provider->find_all_hosts(fleet, print_notice);
  const Strings arguments = login_arguments(plan, choose_host(plan, wanted), command);
  // A scheduler's hosts only last while their provider does.
  if (plan.provider().ends_with_tpurun) {
    for (const int signal : {SIGINT, SIGQUIT}) std::signal(signal, SIG_IGN);
    int status = 0;
    const pid_t child = fork();
    if (child < 0) throw_errno("cannot run " + arguments[0]);
    if (child > 0 && waitpid(child, &status, 0) == child)
      return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  reset_signals();
  execvp(arguments[0].c_str(), c_strings(arguments).data());
  write_all(STDERR_FILENO, "tpurun: error: cannot run " + arguments[0] + ": " + error_text(errno) + "\n");
  _exit(exit_status::kNotStarted);
}

}  // namespace tpurun
