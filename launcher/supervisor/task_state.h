// What the supervisor knows of one worker or service.
#pragma once

#include "launcher/supervisor/arbiter.h"

namespace tpurun::supervision {

/// Since when something has been so without a break.
struct Spell {
  std::optional<Time> since;

  void set(bool holds, Time now) { since = holds ? std::optional(since.value_or(now)) : std::nullopt; }
  /// When it will have lasted for `length`, counted from `earliest` at the earliest; never if it does not
  /// hold.
  Time end(Duration length, Time earliest = {}) const {
    return since ? std::max(*since, earliest) + length : kNever;
  }
};

template <class T>
struct Timed {
  T what;
  Time at{};
};

struct TaskState {
  TaskId id{};
  int host = 0;
  const Service* service = nullptr;
  bool launched = false;
  std::optional<Exited> exit;
  Time exited_at{};
  bool lost = false;  ///< It ended because its host was going down.
  bool empty = false;
  std::optional<Time> kill_at;  ///< Set once it has been told to stop.
  bool killed = false;
  std::optional<Standing> dismissed;  ///< If it was stopped with its work over.

  std::optional<Timed<Opened>> opened;
  std::optional<Timed<Backend>> backend;
  std::optional<Time> worked_since;
  bool ever_unseen = false;
  Strings noise;

  Activity activity;
  Spell idle;
  Spell motionless;     ///< Idle, stopped or in disk wait, whatever bystanders print.
  Spell waiting;        ///< The same, whatever its other threads compute.
  Time seen_at_work{};  ///< By its stacks or its GPUs, though it was motionless.
  Spell silent, without_news, without_heartbeat;
  Spell leftovers_idle;
  Spell all_done;         ///< All that matters in it has said `done`.
  Spell only_shuts_down;  ///< All that matters in it is Pythons whose main programs have ended.
  bool ever_listened = false, ever_connected = false;
  std::vector<Timed<Milestone::Kind>> milestones;

  std::optional<Timed<PythonEnded>> python_failure;  ///< The latest, unless the task's own Python has failed.
  std::optional<Timed<PythonEnded>> python_success;  ///< If the latest top-level Python ended with 0.
  std::vector<Timed<PythonEnded>> child_errors;      ///< The latest few, of Pythons other than its own.
  std::vector<Timed<ChildFailed>> failed_children;   ///< The latest few ranks of its launcher.
  std::optional<Timed<DoneEnded>> done_failure;      ///< The latest.
  std::optional<Timed<LeftoverFailed>> leftover_failure;
  std::vector<Timed<PoolFailed>> pool_failures;  ///< One for each pool's owner.
  std::optional<Timed<std::string>> failing_line;
  bool uses_mpi = false;
  std::optional<Timed<MpiCalled>> mpi_failure;
  std::optional<Timed<Held>> held;

  /// Only for a worker.
  Rank rank() const { return rank_of(id); }
  /// Whether any process of it may be left.
  bool alive() const { return launched && !empty; }
  /// Whether its command runs, and has not been told to stop.
  bool running() const { return launched && !exit && !kill_at; }
  /// Whether its command has exited, and has left processes that have not been told to stop.
  bool has_leftovers() const { return exit && alive() && !kill_at; }
  bool exited_ok() const { return exit && exit->status.ok() && !exit->stopped; }
  bool exited_badly() const { return exit && !exit->status.ok() && !exit->stopped; }

  std::optional<Time> reached_at(Milestone::Kind kind) const {
    const auto found = std::ranges::find(milestones, kind, &Timed<Milestone::Kind>::what);
    return found != milestones.end() ? std::optional(found->at) : std::nullopt;
  }
  bool reached(Milestone::Kind kind) const { return reached_at(kind).has_value(); }
  bool has_joined() const {
    return ever_connected || ever_listened || uses_mpi || reached(Milestone::Kind::entered_rendezvous);
  }
  bool has_process(int pid) const { return alive() && has(activity.processes, pid, &ProcessView::pid); }
  /// A Python of it has failed and is still there, so no script can have dealt with that.
  bool hangs_after_failure() const { return python_failure && has_process(python_failure->what.pid); }
};

}  // namespace tpurun::supervision
