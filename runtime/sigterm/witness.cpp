// Tells the agent who has sent this process a SIGTERM, and then runs the program's own handler. A handler
// that is written in Python cannot learn the sender, so the hook loads this library. It needs nothing but
// libc.
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstring>

namespace {

struct sigaction programs_action;
std::atomic_flag is_running, has_had_sigterm;
sockaddr_un agent_address;
socklen_t agent_address_size = 0;

/// It only makes calls that are safe in a signal handler.
void tell_agent(pid_t sender) {
  std::array<char, 19> message{"\0sigterm "};
  for (auto digit = message.rbegin(); digit != message.rbegin() + 10; ++digit, sender /= 10)
    *digit = static_cast<char>('0' + (sender % 10));
  const int agent = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const timeval patience{2, 0};
  setsockopt(agent, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  sendto(agent, message.data(), message.size(), 0, reinterpret_cast<const sockaddr*>(&agent_address),
         agent_address_size);
  close(agent);
}

void on_sigterm(int signal, siginfo_t* info, void* context) {
  // The program's handler may call the one that it had replaced, which can be this one.
  if (is_running.test_and_set()) return;
  has_had_sigterm.test_and_set();
  const int saved = errno;
  // A library that has put its own handler in front may call this one without `info`.
  struct sigaction current{};
  sigaction(SIGTERM, nullptr, &current);
  const bool has_info = (current.sa_flags & SA_SIGINFO) != 0 && current.sa_sigaction == on_sigterm;
  if (has_info) tell_agent(info->si_pid);
  errno = saved;
  if ((programs_action.sa_flags & SA_SIGINFO) != 0) {
    programs_action.sa_sigaction(signal, info, context);
  } else {
    programs_action.sa_handler(signal);
  }
  is_running.clear();
}

/// A shutdown sends SIGTERM and at once SIGHUP, which would end the program before its handler has saved. Any
/// other SIGHUP ends it as usual.
void on_sighup(int signal) {
  const int saved = errno;
  for (int i = 0; i < 10 && !has_had_sigterm.test(); ++i) poll(nullptr, 0, 10);
  errno = saved;
  if (has_had_sigterm.test()) return;
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace

/// Puts the witness in front of the handler that SIGTERM has now, if it has one.
extern "C" void tpurun_witness_sigterm(const char* control_socket) {
  struct sigaction action{};
  sigaction(SIGTERM, nullptr, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || action.sa_sigaction == on_sigterm)
    return;
  const size_t length = std::min(std::strlen(control_socket), sizeof agent_address.sun_path - 1);
  agent_address.sun_family = AF_UNIX;
  std::memcpy(&agent_address.sun_path[1], control_socket, length);
  agent_address_size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  programs_action = action;
  action.sa_sigaction = on_sigterm;
  action.sa_flags |= SA_SIGINFO;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGHUP, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  action.sa_handler = on_sighup;
  action.sa_flags = SA_RESTART;
  sigaction(SIGHUP, &action, nullptr);
}
