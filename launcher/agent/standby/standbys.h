// Under `restart`, each worker has a *standby*: the next attempt's own command, which the hook holds before
// the script's first line, with its installed packages imported. At the next start it is released, and is the
// worker. It is not forked from a warm parent, since it would share that one's random state and lose its
// threads. It yields by pausing between modules, since without privileges a lowered priority stays low.
//
// A *rehearsal* comes first. It runs no script, finds out which imports are harmless, and proves that the
// hook loads, without which a standby would run the job. runtime/python/_tpurun_standby.py has the other end.
#pragma once

#include <map>

#include "base/poller.h"
#include "launcher/agent/watch/control.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/agent/workers/keeper.h"
#include "resolver/plan/plan.h"

namespace tpurun::agent {

/// A task's command that has been started.
struct Launched {
  Keeper keeper;
  ControlSocket control;
  std::string why_cold;
};

/// Throws std::system_error.
Launched start_cold(Program program);

struct Worker {
  Program program;
  Command command;
  Strings users_variables;  ///< Their names.
  std::string checkpoints;  ///< The folder, which no import may read.
  bool is_on_spare = false;
};

// likeness.cpp

/// The program's arguments with the script taken out of play. Nothing unless it does no more than run a
/// Python.
std::optional<Strings> rehearsal_arguments(const Worker& worker);
/// NAME=VALUE for each variable that is new or has changed, and NAME for each that has gone.
Strings changed_variables(const Program& before, const Program& after);
/// Why a standby for `expected` cannot be `wanted`; empty if it can. Its imports have read those variables.
std::string find_difference(const Worker& expected, const Worker& wanted, const Strings& read);

// memory.cpp

/// What this host, and each cgroup of this process, can give without running short. Below 0 if one is short.
int64_t spare_memory();

class Standbys : Pinned {
 public:
  /// `slot` counts the host's workers.
  void expect(size_t slot, Worker worker);
  /// Starts a worker, warm if it can, and expects its like for the next attempt. Throws std::system_error.
  Launched start(size_t slot, Worker worker);
  void watch(Poller& poller);
  /// Their keepers kill them, and exit.
  void dismiss();

  bool has_keepers() const { return !keepers().empty(); }
  /// Without their keepers, so that nothing below those passes for a descendant of the agent.
  ProcessStats without_own(ProcessStats all) const;

 private:
  /// A standby or a rehearsal.
  struct Python {
    Launched launched;
    Fd line;
    std::string said;
  };
  struct Slot {
    Worker worker;
    Time due{};
    std::optional<Python> python;
    std::string why_cold;  ///< If it is set, no standby is started.
  };
  /// What the last rehearsal has found.
  struct Rehearsed {
    Worker worker;
    std::string imports;  ///< Only the standby reads this.
    Strings read;
  };

  static Python start_python(Program program, const std::string& role);
  /// Gives what it has said once that is whole, or it has ended.
  static std::optional<std::string> hear(Python& python, Poller& poller);
  void rehearse(Slot& slot, Poller& poller);
  void advance(Slot& slot, Poller& poller);
  void give_up(const std::string& why);
  std::vector<pid_t> keepers() const;

  std::map<size_t, Slot> slots_;
  std::optional<Python> rehearsal_;
  std::optional<Rehearsed> rehearsed_;
  Time next_look_{};
};

}  // namespace tpurun::agent
