#include "launcher/agent/watch/snapshot.h"

#include <sys/syscall.h>

#include <array>
#include <cstdlib>

namespace tpurun::agent {
namespace {

struct SystemCall {
  int64_t number = -1;
  std::array<uint64_t, 6> arguments{};
};

SystemCall read_call(pid_t pid, const std::string& thread) {
  const std::string text = read_proc(pid, "task/" + thread + "/syscall");
  const auto fields = words(text);
  if (fields.size() < 7) return {};
  SystemCall call{number_in(fields[0], -1)};
  for (size_t i = 0; i < call.arguments.size(); ++i)
    call.arguments.at(i) = std::strtoull(std::string(fields[i + 1]).c_str(), nullptr, 16);
  return call;
}

/// For a wait for events.
bool has_timeout(const SystemCall& call) {
  const auto is_given = [&](size_t i) { return static_cast<int>(call.arguments.at(i)) >= 0; };
  switch (call.number) {
    case SYS_ppoll:
      return call.arguments[2] != 0;
#ifdef SYS_poll
    case SYS_poll:
      return is_given(2);
    case SYS_select:
#endif
    case SYS_pselect6:
      return call.arguments[4] != 0;
    case SYS_accept:
    case SYS_accept4:
      return false;
    default:
      return is_given(3);
  }
}

Wait wait_of(pid_t pid, const SystemCall& call) {
  const auto argument = [&](size_t i) { return call.arguments.at(i); };
  // Waiting for no descriptor at all is how many programs sleep.
  const auto on_descriptors = [&](size_t count) { return argument(count) == 0 ? Wait::timer : Wait::events; };
  switch (call.number) {
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
      return Wait::timer;
    case SYS_futex:
      return argument(3) == 0 ? Wait::lock : Wait::timed_lock;
    case SYS_rt_sigsuspend:
      return Wait::lock;
    case SYS_wait4:
    case SYS_waitid:
      return Wait::child;
    case SYS_read:
      return read_link(proc_path(pid, "fd/" + std::to_string(argument(0)))).starts_with("pipe:")
                 ? Wait::pipe
                 : Wait::unknown;
    case SYS_pselect6:
      return on_descriptors(0);
    case SYS_ppoll:
      return on_descriptors(1);
    case SYS_accept:
    case SYS_accept4:
    case SYS_epoll_pwait:
#ifdef SYS_poll  // Newer architectures lack these.
    case SYS_epoll_wait:
#endif
      return Wait::events;
#ifdef SYS_poll
    case SYS_pause:
      return Wait::lock;
    case SYS_select:
      return on_descriptors(0);
    case SYS_poll:
      return on_descriptors(1);
#endif
    default:
      return Wait::unknown;
  }
}

bool is_endless(Wait wait) { return wait == Wait::lock || wait == Wait::child || wait == Wait::pipe; }

}  // namespace

Waits read_waits(pid_t pid) {
  Waits waits{wait_of(pid, read_call(pid, std::to_string(pid))), true, true};
  for (const std::string& thread : list_directory(proc_path(pid, "task"))) {
    const SystemCall call = read_call(pid, thread);
    const Wait wait = wait_of(pid, call);
    if (is_endless(wait)) continue;
    waits.cannot_wake = false;
    waits.only_serves = wait == Wait::events && !has_timeout(call);
    if (!waits.only_serves) break;
  }
  return waits.main_thread == Wait::unknown ? Waits{} : waits;
}

}  // namespace tpurun::agent
