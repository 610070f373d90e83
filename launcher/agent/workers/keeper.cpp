#include "launcher/agent/workers/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/process.h"
#include "launcher/agent/prepare/environment.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

constexpr const char* kName = "rank-keeper";
constexpr int kNewsFd = 3;
std::span<char*> lent_arguments;

void tell(KeeperNews::Kind kind, pid_t pid, int value = 0, bool was_dead_already = false) {
  const KeeperNews news{kind, pid, value, was_dead_already};
  send(kNewsFd, &news, sizeof news, MSG_NOSIGNAL);
}

void take_name() {
  prctl(PR_SET_NAME, kName);
  if (lent_arguments.empty()) return;
  const size_t room = std::strlen(lent_arguments[0]);
  for (char* argument : lent_arguments) std::memset(argument, 0, std::strlen(argument));
  std::string_view(kName).copy(lent_arguments[0], room);
}

/// Leaves only the given descriptors open, at their numbers. The agent's own must not be held here.
void arrange_descriptors(std::vector<std::pair<int, int>> from_to) {
  for (auto& [from, to] : from_to) from = fcntl(from, F_DUPFD, kExtraFd + 1);
  for (const auto& [from, to] : from_to) dup2(from, to);
  for (const std::string& name : list_directory("/proc/self/fd")) {
    const auto fd = number_in<int>(name);
    if (fd != STDIN_FILENO && !has(from_to, fd, &std::pair<int, int>::second)) close(fd);
  }
  fcntl(kNewsFd, F_SETFD, FD_CLOEXEC);
}

[[noreturn]] void execute(const Program& program, pid_t keeper) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != keeper) _exit(1);
  reset_signals();
  if (program.ignores_hangup) std::signal(SIGHUP, SIG_IGN);
  tell(KeeperNews::Kind::started, getpid());
  Strings entries = program.environment;
  adopt_limits(entries);
  std::vector<char*> environment = c_strings(entries);
  const std::vector<char*> arguments = c_strings(program.arguments);
  environ = environment.data();  // The search for the program uses the worker's PATH.
  if (chdir(program.folder.c_str()) == 0) execvp(arguments[0], arguments.data());
  const int error = errno;
  tell(KeeperNews::Kind::not_executed, getpid(), error);
  _exit(error == ENOENT ? 127 : 126);
}

/// Returns whether any child is left.
bool reap(pid_t command) {
  int status = 0;
  pid_t pid = 0;
  for (bool follows_command = false; (pid = waitpid(-1, &status, WNOHANG)) > 0;
       follows_command = follows_command || pid == command)
    tell(KeeperNews::Kind::reaped, pid, status, follows_command);
  return pid == 0;
}

/// Parents come first, so that none sees a child stop. What somebody else has stopped is left out.
void freeze(ProcessStats& frozen) {
  for (size_t before = SIZE_MAX; std::exchange(before, frozen.size()) != frozen.size();) {
    for (const ProcessStat& process : descendants_of(getpid(), read_all_processes())) {
      if (process.dead() || process.is_stopped()) continue;
      signal_process(process, SIGSTOP);
      if (!has(frozen, process.pid, &ProcessStat::pid)) frozen.push_back(process);
    }
  }
}

void thaw(ProcessStats& frozen) {
  for (; !frozen.empty(); frozen.pop_back()) signal_process(frozen.back(), SIGCONT);
}

void keep(pid_t command) {
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  const Fd signals(signalfd(-1, &child_ended, SFD_NONBLOCK));
  std::array<pollfd, 2> waits{{{signals.get(), POLLIN, 0}, {kNewsFd, POLLIN, 0}}};
  // The lease is counted in short waits, so that it does not run while the whole host is frozen.
  const Duration wait = signals ? 250ms : 50ms;
  ProcessStats frozen;
  for (KeeperLease lease; lease.length > 0ms;) {
    read_all(signals.get(), 4096);
    if (!reap(command)) return;
    const Time before = monotonic_now();
    before >= lease.freeze_at ? freeze(frozen) : thaw(frozen);
    const Duration pause = before < lease.freeze_at ? std::min(wait, lease.freeze_at - before) : wait;
    poll(waits.data(), waits.size(), static_cast<int>(pause.count()));
    lease.length -= std::min(monotonic_now() - before, wait);
    if (waits[1].revents != 0 && recv(kNewsFd, &lease, sizeof lease, MSG_DONTWAIT) != sizeof lease) break;
  }
  for (const Time give_up = monotonic_now() + 10s; reap(command) && monotonic_now() < give_up;
       poll(nullptr, 0, 10)) {
    for (const ProcessStat& process : descendants_of(getpid(), read_all_processes())) {
      signal_process(process, SIGKILL);
    }
  }
}

[[noreturn]] void become_keeper(const Program& program, int news, int out, int err) noexcept {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setpgid(0, 0);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  take_name();
  std::vector<std::pair<int, int>> descriptors{{out, STDOUT_FILENO}, {err, STDERR_FILENO}, {news, kNewsFd}};
  if (program.extra_fd >= 0) descriptors.emplace_back(program.extra_fd, kExtraFd);
  if (program.input_fd >= 0) descriptors.emplace_back(program.input_fd, STDIN_FILENO);
  arrange_descriptors(descriptors);

  const pid_t keeper = getpid();
  const pid_t child = fork();
  if (child == 0) execute(program, keeper);
  if (child < 0) tell(KeeperNews::Kind::not_executed, 0, errno);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(fd);
  keep(child);
  _exit(0);
}

}  // namespace

void lend_command_line(std::span<char*> arguments) { lent_arguments = arguments; }

Keeper start_keeper(const Program& program) {
  const auto copy = [](const Fd& fd) { return Fd(fcntl(fd.get(), F_DUPFD_CLOEXEC, 0)); };
  Pipe out = program.terminal != nullptr ? Pipe{copy(program.terminal->read), copy(program.terminal->write)}
                                         : make_pipe();
  Pipe err = make_pipe();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket");
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  const pid_t pid = fork();
  if (pid < 0) throw_errno("cannot start a process");
  if (pid == 0) become_keeper(program, theirs.get(), out.write.get(), err.write.get());
  for (const Fd* fd : {&ours, &out.read, &err.read}) set_nonblocking(fd->get());
  return {pid, std::move(ours), std::move(out.read), std::move(err.read)};
}

}  // namespace tpurun::agent
