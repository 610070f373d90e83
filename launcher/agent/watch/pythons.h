// The Pythons of one task, as their hooks describe them.
#pragma once

#include <array>
#include <map>

#include "launcher/agent/watch/control.h"
#include "launcher/agent/watch/scripts.h"
#include "launcher/agent/watch/tree.h"

namespace tpurun::agent {

class Pythons {
 public:
  Pythons(Tree& tree, pid_t keeper) : tree_(tree), keeper_(keeper) {}

  void on_start(pid_t pid, std::string_view details);
  /// For the messages that only change what a Python is known to be doing.
  void on_state(pid_t pid, std::string_view verb, std::string_view details);
  /// The report lacks what only the task knows: its id, `own` and `tail`.
  PythonEnded on_ended(pid_t pid, std::string_view details);
  /// For one that went without a word; nothing unless `tail` or the kernel shows that it was a crash.
  std::optional<PythonEnded> on_vanished(const Member& member, std::string_view tail, bool out_of_memory);
  /// Whether only a trace can tell if this Python, which has said that it ends with 0, fails into a pipe.
  bool hides_status(pid_t pid) const { return pid == last_pid_ && last_is_piped_; }
  /// For such a one; nothing if it has not failed.
  std::optional<PythonEnded> on_exit(pid_t pid, Status status);
  /// The task's last Python, if a signal has ended it without a trace.
  const std::optional<PythonEnded>& silent_death() const { return silent_death_; }
  /// How the task's last Python failed, if a pipeline has hidden that from the script and nothing was
  /// started after it.
  std::string piped_crash() const;
  /// The task's own stdout and stderr are no pipeline.
  void set_own_pipes(uint64_t out, uint64_t err) { own_pipes_ = {out, err}; }

  /// Every process of the task, without its threads.
  std::vector<ProcessStack> list_processes() const;
  /// Makes those Pythons dump their own stacks that have none yet. That can crash a Python whose threads are
  /// busy. Returns whether there were any.
  bool request_stacks(const std::vector<ProcessStack>& processes);
  void on_stack_piece(const Datagram& piece);
  bool stacks_complete() const;
  void add_dumps(std::vector<ProcessStack>& processes);
  void nudge(bool release);

 private:
  void note_end(const Member& member, const std::string& error, bool piped);

  Tree& tree_;
  pid_t keeper_;
  std::array<uint64_t, 2> own_pipes_{};
  pid_t last_pid_ = 0;
  uint64_t last_stdout_ = 0;
  Ancestry last_ancestry_;
  bool last_is_piped_ = false;
  std::string piped_crash_;
  std::optional<PythonEnded> silent_death_;
  Duration last_end_{};
  std::map<pid_t, std::string> stacks_;
  Time last_piece_{};
};

}  // namespace tpurun::agent
