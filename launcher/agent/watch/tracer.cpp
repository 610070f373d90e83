#include "launcher/agent/watch/testimony.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

namespace tpurun::agent {

Status from_wait_status(int status) {
  return WIFSIGNALED(status) ? Status{.signal = WTERMSIG(status)} : Status{.code = WEXITSTATUS(status)};
}

Tracer::Traced* Tracer::seize(pid_t pid) {
  if (!traced_.contains(pid) && ptrace(PTRACE_SEIZE, pid, nullptr, long{PTRACE_O_TRACEEXEC}) != 0)
    return nullptr;
  return &traced_[pid];
}

bool Tracer::await_end(pid_t pid, std::function<void(Status)> on_end) {
  Traced* traced = seize(pid);
  if (traced != nullptr) traced->on_end = std::move(on_end);
  return traced != nullptr;
}

void Tracer::await_sigterm(pid_t pid, std::function<void(pid_t)> on_sigterm) {
  if (Traced* traced = seize(pid)) traced->on_sigterm = std::move(on_sigterm);
}

bool Tracer::on_wait(pid_t pid, int status) {
  const auto found = traced_.find(pid);
  if (found == traced_.end()) return false;
  if (!WIFSTOPPED(status)) {
    const Traced traced = std::move(traced_.extract(found).mapped());
    if (traced.on_end) traced.on_end(from_wait_status(status));
    return true;
  }
  const Traced& traced = found->second;
  const int event = status >> 16;
  const long signal = WSTOPSIG(status);
  if (event == PTRACE_EVENT_EXEC && !traced.on_end) {
    ptrace(PTRACE_DETACH, pid, nullptr, nullptr);
    traced_.erase(found);
  } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
    ptrace(PTRACE_LISTEN, pid, nullptr, nullptr);  // It stays stopped until somebody sends SIGCONT.
  } else {
    siginfo_t info{};
    if (signal == SIGTERM && traced.on_sigterm && ptrace(PTRACE_GETSIGINFO, pid, nullptr, &info) == 0)
      traced.on_sigterm(info.si_pid);
    ptrace(PTRACE_CONT, pid, nullptr, event == 0 ? signal : 0L);
  }
  return true;
}

}  // namespace tpurun::agent
