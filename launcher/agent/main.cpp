// The program that tpurun puts on each host. It is called by tpurun's bootstrap script, never by people:
//   start NAME HOST_TIMEOUT_MS REDIAL_LEASE_MS    become the agent of a run, linked over stdin and stdout
//   resume NAME                                   hand stdin and stdout to that agent
//   activated                                     pass on the environment that `activate` left
// Under the name tpurun-ctl it is that program.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <exception>

#include "base/process.h"
#include "launcher/agent/activation.h"
#include "launcher/agent/agent.h"
#include "runtime/ctl.h"

namespace tpurun::agent {
namespace {

/// Each worker costs the agent a few descriptors, and data loaders are known to need many.
constexpr size_t kDescriptorLimit = 65536;

/// The first relay is the agent's parent. It stays for as long as its link, and so tells sshd when that ends.
int wait_as_relay(pid_t agent, const Fd& link_ended) {
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  read_all(link_ended.get(), 0);
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child, nullptr);
  // If the link ended because the agent is exiting, reap it, so that not even a zombie outlasts the run.
  const timespec moment{0, 200'000'000};
  if (waitpid(agent, nullptr, WNOHANG) == 0 && sigtimedwait(&child, nullptr, &moment) > 0) {
    waitpid(agent, nullptr, WNOHANG);
  }
  return 0;
}

int start(LinkSettings link) {
  reset_signals();
  raise_descriptor_limit(kDescriptorLimit);
  Pipe relay = make_pipe();
  const pid_t pid = fork();
  if (pid < 0) throw_errno("cannot start a process");
  if (pid > 0) {
    relay.write.reset();
    return wait_as_relay(pid, relay.read);
  }
  relay.read.reset();
  setsid();
  Agent agent(std::move(link), read_link("/proc/self/exe"));
  Fd in(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3));
  Fd out(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
  const Fd nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere.get(), fd);
  agent.run(std::move(in), std::move(out), std::move(relay.write));
  return 0;
}

int run(const Strings& arguments) {
  if (arguments.at(0).ends_with("tpurun-ctl")) return run_ctl({arguments.begin() + 1, arguments.end()});
  const auto duration = [&](size_t i) { return Duration(parse_integer(arguments[i]).value_or(0)); };
  if (arguments.size() == 5 && arguments[1] == "start")
    return start({arguments[2], duration(3), duration(4)});
  if (arguments.size() == 3 && arguments[1] == "resume") return relay_to_agent(arguments[2]);
  if (arguments.size() == 2 && arguments[1] == "activated") return write_activation();
  write_all(STDERR_FILENO, "tpurun-agent is started by tpurun, not by hand\n");
  return 2;
}

}  // namespace
}  // namespace tpurun::agent

int main(int argc, char** argv) {
  try {
    tpurun::agent::lend_command_line({argv, static_cast<size_t>(argc)});
    return tpurun::agent::run({argv, argv + argc});
  } catch (const std::exception& error) {
    tpurun::write_all(STDERR_FILENO, std::string("tpurun-agent: ") + error.what() + "\n");
    return 1;
  }
}
