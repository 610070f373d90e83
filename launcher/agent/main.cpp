// The program that tpurun puts on each host. It is called by tpurun's bootstrap script, never by people.
// LINK is NAME HOST_TIMEOUT_MS HEARTBEAT_MS REDIAL_LEASE_MS; protocol/container.h has CONTAINER.
//   start LINK [CONTAINER]     become the agent of a run, linked over stdin and stdout
//   resume LINK [CONTAINER]    hand stdin and stdout to that agent
//   serve LINK                 be the agent in the container that `start` has made
//   activated                  pass on the environment that `activate` left
//   door PORT LOCK PATIENCE_S LINGER_S, and gate PORT TIMEOUT_MS    in a pod; see pod/pod.h
// Under the name tpurun-ctl it is that program.
#include <fcntl.h>
#include <sys/wait.h>

#include <exception>
#include <span>

#include <csignal>
#include "base/process.h"
#include "launcher/agent/agent.h"
#include "launcher/agent/prepare/container.h"
#include "launcher/agent/prepare/programs.h"

#include "launcher/agent/pod/pod.h"
#include "launcher/protocol/markers.h"
#include "runtime/ctl.h"

namespace tpurun::agent {
namespace {

/// Each worker costs the agent a few descriptors, and data loaders are known to need many.
constexpr size_t kDescriptorLimit = 65536;
/// How long a container that runs and its relay wait for each other.
constexpr Duration kContainerStart = 30s;

/// A scheduler signals every process of a step, and ends the step with the first one.
void outlast_signals() {
  for (const int signal : {SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE}) std::signal(signal, SIG_IGN);
}

/// The first relay is the agent's parent. It stays for as long as its link, and so tells sshd when that ends.
int wait_as_relay(pid_t agent, const Fd& link_ended) {
  outlast_signals();
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  await_end_of_link(link_ended);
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

/// The link stays open until the container of an agent that has gone is removed, so that tpurun waits for it.
int relay(const std::string& name, Duration timeout, const ContainerEngine* engine) {
  outlast_signals();
  const Fd agent = relay_to_agent(name, timeout);
  if (!agent) print_marker(STDOUT_FILENO, marker::kGone);
  close(STDIN_FILENO);
  if (engine == nullptr) close(STDOUT_FILENO);
  // An agent that takes no redial may be at work for a detached run.
  const bool has_gone = agent ? await_end_of_link(agent) : timeout > 0ms;
  if (has_gone && engine != nullptr) engine->remove();
  return agent ? 0 : 1;
}

int serve(LinkSettings link) {
  reset_signals();
  raise_descriptor_limit(kDescriptorLimit);
  Agent agent(std::move(link), read_link("/proc/self/exe"));
  if (!agent.uplink().await_link(kContainerStart)) return 1;
  agent.run();
  return 0;
}

int run_in_container(bool resumes, const Strings& link, const ContainerWish& wish) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    const ContainerEngine engine(wish, link[0]);
    if (!resumes) engine.start(read_link("/proc/self/exe"), link);
    return relay(link[0], resumes ? 0ms : kContainerStart, &engine);
  } catch (const std::runtime_error& error) {
    print_marker(STDOUT_FILENO, std::string(marker::kNoContainer) + " " + printable(error.what()));
    return 1;
  }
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
  agent.uplink().attach(std::move(in), std::move(out), std::move(relay.write));
  agent.run();
  return 0;
}

int run(const Strings& arguments) {
  if (arguments.at(0).ends_with("tpurun-ctl")) return run_ctl({arguments.begin() + 1, arguments.end()});
  const auto seconds = [&](size_t i) { return std::chrono::seconds(number_in(arguments[i])); };
  if (arguments.size() == 6 && arguments[1] == "door")
    return keep_door(number_in<int>(arguments[2]), arguments[3], seconds(4), seconds(5));
  if (arguments.size() > 1 && (arguments[1] == "start" || arguments[1] == "gate") && !enter_pod()) {
    write_all(STDERR_FILENO, "its pod is ending\n");
    return 1;
  }
  if (arguments.size() == 4 && arguments[1] == "gate")
    return run_gate(number_in<int>(arguments[2]), Duration(number_in(arguments[3])));
  if (arguments.size() >= 6) {
    const auto duration = [&](size_t i) { return Duration(number_in(arguments[i])); };
    const LinkSettings link{arguments[2], {duration(3), duration(4)}, duration(5)};

    const bool resumes = arguments[1] == "resume";
    if (const auto wish = parse_container_words(std::span(arguments).subspan(6)))
      return run_in_container(resumes, {arguments.begin() + 2, arguments.begin() + 6}, *wish);
    return resumes ? relay(link.name, 0ms, nullptr) : arguments[1] == "serve" ? serve(link) : start(link);
  }
  if (arguments.size() == 2 && arguments[1] == "activated") return write_activation();
  write_all(STDERR_FILENO, "tpurun-agent is started by tpurun, not by hand\n");
  return 2;
}

}  // namespace
}  // namespace tpurun::agent

int main(int argc, char** argv) {
  try {
    tpurun::agent::lend_command_line({argv, static_cast<size_t>(argc)});
    // Background work may still be stuck on a disk, and must not see static objects destroyed.
    _exit(tpurun::agent::run({argv, argv + argc}));
  } catch (const std::exception& error) {
    tpurun::write_all(STDERR_FILENO, std::string("tpurun-agent: ") + error.what() + "\n");
    return 1;
  }
}
