// Everything that the supervisor knows. Each policy reads it, changes it and adds actions to it.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "launcher/supervisor/events.h"
#include "resolver/plan/layout.h"
#include "resolver/plan/plan.h"

namespace tpurun::supervision {

enum class Phase : uint8_t { preparing, probing, running, stopping, closing, done };

struct HostState {
  LinkState link = LinkState::dialing;
  Time linked_at{};
  std::optional<Prepared> prepared;
  std::optional<Probed> probed;
  std::optional<Refused> trouble;  ///< Why it cannot start, or why it counts as lost.
  int unanswered_pings = 0;

  bool reachable() const { return link == LinkState::up || link == LinkState::quiet; }
};

struct TaskState {
  TaskId id = 0;
  int host = 0;
  bool launched = false;
  std::optional<int> pid;
  std::optional<Exited> exit;
  Time exited_at{};
  bool lost = false;  ///< It ended because its host was going down.
  bool empty = false;
  std::optional<Time> kill_at;  ///< Set once it has been told to stop.
  bool killed = false;

  /// Whether any process of it may be left.
  bool alive() const { return launched && !empty; }
  bool exited_ok() const { return exit && exit->status.ok() && !exit->stopped; }
  bool exited_badly() const { return exit && !exit->status.ok() && !exit->stopped; }
};

struct Job {
  explicit Job(const Plan& job_plan) : plan(job_plan), hosts(plan.hosts.size()) {}

  const Plan& plan;
  Layout layout;
  Phase phase = Phase::preparing;
  Time phase_began{};
  std::vector<HostState> hosts;
  std::vector<TaskState> tasks;  ///< Indexed by their ids.
  std::optional<Verdict> verdict;
  std::vector<Finding> warnings;

  std::optional<int> stop_signal;
  Time stop_signal_at{};
  bool hurry = false;  ///< A second Ctrl-C.

  Time now{};
  std::optional<Time> wake;
  Actions actions;

  std::span<TaskState> workers() { return std::span(tasks).first(static_cast<size_t>(layout.world_size)); }
  std::span<const TaskState> workers() const {
    return std::span(tasks).first(static_cast<size_t>(layout.world_size));
  }
  HostState& host(int index) { return hosts[static_cast<size_t>(index)]; }
  const HostState& host(int index) const { return hosts[static_cast<size_t>(index)]; }
  int host_count() const { return static_cast<int>(hosts.size()); }
  const std::string& host_name(int index) const { return plan.hosts[static_cast<size_t>(index)].name; }
  /// "rank 2 on cpu01".
  std::string name_of(const TaskState& task) const;
  /// A finding about `task`.
  Finding finding(std::string kind, const TaskState& task, std::string message, std::string hint = {}) const;

  /// Whether `time` has come; if not, the policies run again then.
  bool due(Time time);
  /// True the first time that it is asked with this key.
  bool first_time(const std::string& key) { return said_.insert(key).second; }

  void enter(Phase next);
  void send(int host_index, Order order);
  void say(Notice::Level level, std::string message);
  void warn(Finding finding);
  /// Settles the verdict. Only the first call counts.
  void decide(Outcome outcome, int exit_code, std::optional<Finding> cause);

 private:
  std::set<std::string> said_;
};

}  // namespace tpurun::supervision
