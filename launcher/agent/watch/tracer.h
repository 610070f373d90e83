// Two things that only a process's tracer can learn: the exit status of somebody else's child, and who has
// sent a shell its SIGTERM. Every signal is passed on unchanged.
//
// A traced process cannot have a debugger as well. So only shells and wrappers that catch SIGTERM are traced,
// processes that have said `done`, and Pythons in their shutdown whose status a pipe would hide.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

Status from_wait_status(int status);

class Tracer {
 public:
  /// False where the kernel forbids tracing.
  bool await_end(pid_t pid, std::function<void(Status)> on_end);
  /// Until the shell ends or becomes another program.
  void await_sigterm(pid_t pid, std::function<void(pid_t sender)> on_sigterm);

  /// Takes what waitpid has returned. Returns whether that was about a traced process.
  bool on_wait(pid_t pid, int status);

 private:
  struct Traced {
    std::function<void(Status)> on_end;
    std::function<void(pid_t)> on_sigterm;
  };
  /// Null if it cannot be traced.
  Traced* seize(pid_t pid);

  std::map<pid_t, Traced> traced_;
};

}  // namespace tpurun::agent
