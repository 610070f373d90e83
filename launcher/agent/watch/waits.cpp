#include "launcher/agent/watch/waits.h"

#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>

#include "base/file.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

Wait read_wait(pid_t pid, const std::string& thread) {
  const std::string text = read_file(proc_path(pid, "task/" + thread + "/syscall")).value_or("");
  const auto fields = words(text);
  if (fields.size() < 7) return Wait::unknown;
  const auto argument = [&](size_t i) {
    return std::strtoull(std::string(fields[i + 1]).c_str(), nullptr, 16);
  };
  // Waiting for no descriptor at all is how many programs sleep.
  const auto on_descriptors = [&](size_t count) { return argument(count) == 0 ? Wait::timer : Wait::events; };
  switch (parse_integer(fields[0]).value_or(-1)) {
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
  const Wait main_thread = read_wait(pid, std::to_string(pid));
  const auto waits_endlessly = [&](const std::string& thread) { return is_endless(read_wait(pid, thread)); };
  return {main_thread, is_endless(main_thread) &&
                           std::ranges::all_of(list_directory(proc_path(pid, "task")), waits_endlessly)};
}

}  // namespace tpurun::agent
