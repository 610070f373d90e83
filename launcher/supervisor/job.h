// Everything that the supervisor knows. Each policy reads it, changes it and adds actions to it.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "launcher/protocol/leases.h"
#include "launcher/supervisor/events.h"
#include "launcher/supervisor/meeting_state.h"
#include "launcher/supervisor/task_state.h"
#include "resolver/plan/layout.h"
#include "resolver/plan/plan.h"

namespace tpurun::supervision {

enum class Phase : uint8_t { preparing, probing, serving, running, stopping, closing, done };

struct HostState {
  LinkState link = LinkState::dialing;
  std::string step = "login";  ///< What it is doing before the start.
  std::string progress;
  Time got_on_at{};
  std::vector<WrittenFile> written;
  std::optional<Prepared> prepared;
  std::optional<Probed> probed;
  std::optional<Refused> trouble;  ///< Why it cannot start, or why it counts as lost.
  bool warned_of_waste = false;

  bool reachable() const { return link == LinkState::up || link == LinkState::quiet; }
};

/// The latest question of one kind that was put to all hosts.
struct Inquiry {
  std::optional<Time> asked;
  std::vector<int> unanswered;  ///< For each host.
  std::vector<Answer> answers;
};

struct Job {
  explicit Job(const Plan& job_plan) : plan(job_plan), hosts(plan.hosts.size()) {}

  const Plan& plan;
  Layout layout;
  Phase phase = Phase::preparing;
  Time phase_began{};
  std::vector<HostState> hosts;
  std::vector<TaskState> tasks;  ///< Indexed by their ids.
  Meetings meetings;
  std::optional<Verdict> verdict;
  std::optional<Time> verdict_held_until;  ///< While Google is asked about it.
  bool may_checkpoint = false;  ///< The job is sound, so a worker that catches SIGTERM gets its time.
  std::vector<Finding> warnings;
  /// On a pod it follows JAX's process 0, and is unknown while rank 0 has turned out to be another.
  std::optional<TaskId> chief = 0;

  std::optional<Time> failing_since;  ///< Something has failed, though the cause may still be open.
  std::optional<Time> declared_at;    ///< The job was declared finished.
  std::optional<Time> finish_file_seen, all_exited_at, mesh_wait_since, stalled_at, emptied_at;
  std::optional<Time> unheard_since;  ///< Some host has been quiet since then.
  Time next_rendezvous_notice{}, next_pulling_notice{};
  Strings pulling_told;
  std::array<Inquiry, 5> inquiries;
  std::map<Ask::For, Time> glances;  ///< Asked for, and not yet given.
  Duration longest_absence{};

  std::optional<int> stop_signal;
  Time stop_signal_at{};
  bool stop_requested = false;  ///< By `tpurun stop`.
  bool cancelled = false;       ///< By Slurm.
  bool hurry = false;           ///< A second Ctrl-C.

  Time now{};
  std::optional<Time> wake;
  Actions actions;

  std::span<TaskState> workers() { return std::span(tasks).first(static_cast<size_t>(layout.world_size)); }
  std::span<const TaskState> workers() const {
    return std::span(tasks).first(static_cast<size_t>(layout.world_size));
  }
  std::span<TaskState> services() { return std::span(tasks).subspan(static_cast<size_t>(layout.world_size)); }
  Role role_of(const TaskState& task) const { return plan.hosts[static_cast<size_t>(task.host)].role; }
  HostState& host(int index) { return hosts[static_cast<size_t>(index)]; }
  const HostState& host(int index) const { return hosts[static_cast<size_t>(index)]; }
  /// The chief's command has the other hosts work, and tpurun cannot tell their processes from strangers.
  bool works_out_of_sight() const { return plan.launches_on_chief && hosts.size() > 1; }
  int host_count() const { return static_cast<int>(hosts.size()); }
  const std::string& host_name(int index) const { return plan.hosts[static_cast<size_t>(index)].name; }
  bool runs_on(TaskId task, int host_index) const {
    const auto index = static_cast<size_t>(task);
    return index < tasks.size() && tasks[index].host == host_index && tasks[index].launched;
  }
  /// "rank 2 on cpu01".
  std::string name_of(const TaskState& task) const;
  /// A finding about `task`.
  Finding finding(std::string kind, const TaskState& task, std::string message, std::string hint = {}) const;

  /// Whether `time` has come; if not, the policies run again then.
  bool due(Time time);
  bool is_out_of_time() { return plan.timeouts.job && due(*plan.timeouts.job - plan.time_spent); }
  /// True the first time that it is asked with this key.
  bool first_time(const std::string& key) { return said_.insert(key).second; }

  /// Every host's answer to a question that was put at `not_before` or later. Null until they are in;
  /// the question is put if need be.
  const std::vector<Answer>* consult(Ask::For what, Time not_before);

  void enter(Phase next);
  void send(int host_index, Order order);
  void reply(Caller caller, Strings fields);
  void say(Notice::Level level, std::string message);
  void warn(Finding finding);
  /// Settles the verdict, and stops the job.
  void end(Outcome outcome, int exit_code, Finding cause);
  /// Settles the verdict. Only the first call counts.
  void decide(Outcome outcome, int exit_code, std::optional<Finding> cause);

 private:
  std::set<std::string> said_;
};

}  // namespace tpurun::supervision
