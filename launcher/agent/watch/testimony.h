// Two things that a task's processes show of their own work: that it is complete, and that something outside
// the job has cut it short. Each is tied to the process that it came from.
#pragma once

#include <sys/types.h>

#include <map>

#include "launcher/agent/watch/tree.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

// Two things that only a process's tracer can learn: the exit status of somebody else's child, and who has
// sent a shell its SIGTERM. Every signal is passed on unchanged.
//
// A traced process cannot have a debugger as well. So only shells and wrappers that catch SIGTERM are traced,
// processes that have said `done`, and Pythons in their shutdown whose status a pipe would hide.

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

/// The tree's entry for a process that has just spoken. It is added if need be.
Member& admit(Tree& tree, pid_t pid);

class Testimony {
 public:
  Testimony(TaskId task, pid_t keeper, Tree& tree, Tracer& tracer, std::function<void(Report)> report)
      : task_(task), keeper_(keeper), tree_(tree), tracer_(tracer), report_(std::move(report)) {}

  /// The process waits until this has returned, so it cannot end unseen.
  void on_done(pid_t speaker);
  /// For the hook's word that a Python's main program has ended, where the kernel lets nothing be traced.
  void on_python_ended(const Member& member, int code);
  /// A Python that never said `done` has been killed.
  void on_python_lost() { has_lost_python_ = true; }
  Done done_of(pid_t pid) const;
  /// Whether the latest program that the task has run has said `done`.
  bool has_latest_said_done() const;
  /// See Exited::has_other_work.
  bool has_other_work() const;

  /// Makes sure that a SIGTERM to this shell or wrapper is seen.
  void watch_sigterm(pid_t pid);
  /// `recipient` has a handler for it.
  void on_sigterm(pid_t recipient, pid_t sender);

 private:
  void on_speaker_ended(Duration started, Status status);
  bool is_from_outside(const Member& recipient, pid_t sender) const;
  bool has_waited_for_a_child() const;
  bool may_trace(pid_t pid);

  TaskId task_;
  pid_t keeper_;
  Tree& tree_;
  Tracer& tracer_;
  std::function<void(Report)> report_;
  std::map<pid_t, bool> speakers_;       ///< Whether each is traced.
  std::map<size_t, bool> is_traceable_;  ///< By Identity::kind.
  std::optional<Duration> speaker_ended_;
  bool has_lost_python_ = false;
};

}  // namespace tpurun::agent
