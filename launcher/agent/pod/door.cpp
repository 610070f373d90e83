#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "base/process.h"
#include "launcher/agent/link/plain_server.h"
#include "launcher/agent/pod/pod.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/peer/connection.h"

namespace tpurun::agent {
namespace {

constexpr Duration kBetweenLooks = 1s, kBetweenLastLooks = 20ms;
constexpr size_t kMostUnsent = size_t{1} << 20;

/// A `sh` whose stdin and stdout are a caller's connection.
class Session : Pinned {
 public:
  explicit Session(peer::ConnectionPtr caller) : caller_(std::move(caller)) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw_errno("cannot start a shell");
    shell_.reset(ends[0]);
    const Fd other(ends[1]);
    if (fork() == 0) {
      reset_signals();
      setsid();
      for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) dup2(other.get(), fd);
      execlp("sh", "sh", nullptr);
      _exit(127);
    }
    set_nonblocking(shell_.get());
    caller_->on_message = [this](std::string_view bytes) { input_ += bytes; };
    caller_->post("welcome");
  }

  /// The poller may still hold the connection, whose messages must not reach this any more.
  ~Session() { caller_->close(); }

  /// False once it is over.
  bool watch(Poller& poller) {
    if (const ssize_t count =
            input_.empty() ? 0 : send(shell_.get(), input_.data(), input_.size(), MSG_NOSIGNAL);
        count > 0)
      input_.erase(0, static_cast<size_t>(count));
    caller_->watch(poller);
    if (!caller_->is_open() || (!shell_ && caller_->unsent_bytes() == 0)) return false;
    if (!input_.empty() && shell_) poller.on(shell_.get(), POLLOUT, [] {});
    if (shell_ && caller_->unsent_bytes() < kMostUnsent)
      poller.on(shell_.get(), POLLIN, [this] { pass_output(); });
    return true;
  }

 private:
  void pass_output() {
    std::array<char, 65536> buffer;
    const ssize_t count = read(shell_.get(), buffer.data(), buffer.size());
    if (count > 0) caller_->post({buffer.data(), static_cast<size_t>(count)});
    if (count == 0 || (count < 0 && errno != EAGAIN)) shell_.reset();
  }

  peer::ConnectionPtr caller_;
  Fd shell_;
  std::string input_;
};

/// kubectl's are no children of the door.
ProcessStats find_agents() {
  return without(read_all_processes(),
                 [](const ProcessStat& each) { return each.name != "tpurun-agent" || each.dead(); });
}

class Door {
 public:
  Door(int port, const std::string& lock)
      : listener_(port, lock,
                  [this, lock](const peer::ConnectionPtr& caller, std::string_view hello) {
                    admit(caller, hello, lock);
                  }),
        program_(PlainServer::Job::give_agent, pods::program_port(port)) {
    sigset_t caught;
    sigemptyset(&caught);
    for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGPIPE}) sigaddset(&caught, signal);
    sigprocmask(SIG_BLOCK, &caught, nullptr);
    signals_.reset(signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC));
  }

  int run(Duration patience, Duration linger) {
    for (Time used_at = monotonic_now(), next_look{};;) {
      Poller poller;
      if (poller.due(next_look) || is_ending_) {
        const bool is_used = !find_agents().empty();
        if (is_used) used_at = poller.now();
        if (is_used || was_entered_) patience = 0ms;
        // Only a pod that fails is replaced.
        if (is_ending_ && !is_used && sessions_.empty()) return 128 + SIGTERM;
        const std::optional<int64_t> told = parse_integer(file_text(pods::kLingerFile));
        if (!is_used &&
            poller.now() >= used_at + std::max(patience, told ? std::chrono::seconds(*told) : linger))
          return 0;
        poller.due(next_look = poller.now() + (is_ending_ ? kBetweenLastLooks : kBetweenLooks));
      }
      if (std::exchange(was_entered_, false)) used_at = poller.now();
      std::erase_if(sessions_, [&](Session& session) { return !session.watch(poller); });
      listener_.watch(poller);
      program_.watch(poller);
      poller.on(signals_.get(), POLLIN, [this] { read_signals(); });
      poller.wait();
    }
  }

 private:
  /// The key is only checked against its hash, which is all that the manifest has.
  void admit(const peer::ConnectionPtr& caller, std::string_view hello, const std::string& lock) {
    const std::string key(hello);
    if (is_ending_ || !is_same_secret(peer::lock_of(key), lock)) return;
    if (!exists(pods::kKeyFile)) replace_file(pods::kKeyFile, key, 0600);
    sessions_.emplace_back(caller);
    was_entered_ = true;
  }

  void read_signals() {
    for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof info) == sizeof info;) {
      if ((info.ssi_signo != SIGTERM && info.ssi_signo != SIGINT) || std::exchange(is_ending_, true))
        continue;
      replace_file(pods::kEndingFile, "");
      for (const ProcessStat& agent : find_agents()) signal_process(agent, SIGTERM);
    }
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  }

  peer::Listener listener_;
  PlainServer program_;
  Fd signals_;
  std::list<Session> sessions_;
  bool is_ending_ = false, was_entered_ = false;
};

}  // namespace

int keep_door(int port, const std::string& lock, Duration patience, Duration linger) {
  set_process_name("tpurun-door");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  return Door(port, lock).run(patience, linger);
}

bool enter_pod() {
  if (!exists(pods::kFolder)) return true;
  [[maybe_unused]] const int linked = symlink(read_link("/proc/self/exe").c_str(), pods::kAgentFile);
  return !exists(pods::kEndingFile);
}

}  // namespace tpurun::agent
