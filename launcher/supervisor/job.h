// The facts: everything that the supervisor has heard and done. Policies can read them and cannot change
// them.
#pragma once

#include <span>

#include "launcher/supervisor/events.h"
#include "launcher/supervisor/meeting_state.h"
#include "launcher/supervisor/pace.h"
#include "launcher/supervisor/task_state.h"
#include "resolver/plan/layout.h"

namespace tpurun::supervision {

enum class Phase : uint8_t { preparing, restoring, probing, serving, running, stopping, closing, over };

/// What is known of a host's checkpoint folder.
struct FolderFacts {
  std::optional<FolderView> view;
  Time moved_at{};
  std::optional<CheckpointDone> done;
};

struct SpareState {
  bool is_heard_of = false;
  std::optional<Inventory> inventory;  ///< While it is ready.
  uint64_t set_up = 0;
};

struct HostState {
  LinkState link = LinkState::dialing;
  std::string step = "login";  ///< What it is doing before the start.
  std::string progress;
  Time got_on_at{};
  WrittenFiles written;
  std::optional<Prepared> prepared;
  std::optional<Probed> probed;
  Time probed_at{};
  std::optional<Refused> trouble;  ///< Why it cannot start, or why it counts as lost.
  Time stopped_by{};               ///< Once its link is lost, when its workers must have gone.
  FolderFacts folder;
  std::optional<CachesTaken> caches;
  ErrandDone errand;
  Time errand_moved_at{};
  Metadata metadata;

  bool reachable() const { return link == LinkState::up || link == LinkState::quiet; }
};

/// The latest word of one process of PyTorch's world.
struct RankRecord {
  Recorded what;
  Time waiting_since = kNever;
};

struct Declaration {
  Time at{};
  bool is_chiefs_exit = false;
};

struct Job {
  explicit Job(const Plan& job_plan) : plan(job_plan), hosts(plan.hosts.size()), spares(plan.spares.size()) {}

  const Plan& plan;
  Time now{};
  Layout layout;
  Phase phase = Phase::preparing;
  Time phase_began{};
  std::vector<HostState> hosts;
  std::vector<SpareState> spares;
  std::vector<TaskState> tasks;  ///< Indexed by their ids.
  Meetings meetings;
  std::map<std::pair<TaskId, int>, RankRecord> records;  ///< By task and PyTorch's rank.
  Pace pace;
  /// On a pod it follows JAX's process 0, and is unknown while rank 0 has turned out to be another.
  std::optional<Rank> chief = Rank{0};

  std::optional<Time> launched_at;
  bool has_folder_news = false;
  int errand_steps = 0;
  std::optional<Declaration> declared;  ///< That the job has finished.
  std::optional<Time> finish_file_seen;
  std::optional<Time> failing_since;  ///< Something has failed, though the cause may still be open.
  std::optional<Time> emptied_at;     ///< No process is left, or none that is worth waiting for.
  std::optional<Time> unheard_since;  ///< Some host has been quiet since then.
  Time all_heard_since{};
  Duration longest_absence{};
  bool is_seen_from_chief = false;  ///< The replica supervises it.

  std::optional<int> stop_signal;
  Time stop_signal_at{};
  bool stop_requested = false;  ///< By `tpurun stop`.
  bool skips_grace = false;     ///< By `tpurun stop --now`.
  bool cancelled = false;       ///< By the scheduler.
  bool hurry = false;           ///< A second Ctrl-C.

  std::optional<Verdict> verdict;
  std::optional<Time> verdict_held_until;  ///< While the provider is asked about it.
  std::optional<HostFate> fate;            ///< The provider's answer to that question.
  std::optional<HostFate> notice;          ///< The first that a host has had.
  bool hosts_are_gone = false;             ///< The provider or a notice has said so.

  std::span<TaskState> workers() { return std::span(tasks).first(static_cast<size_t>(layout.world_size)); }
  std::span<const TaskState> workers() const {
    return std::span(tasks).first(static_cast<size_t>(layout.world_size));
  }
  TaskState& task(TaskId id) { return tasks[static_cast<size_t>(id)]; }
  const TaskState& task(TaskId id) const { return tasks[static_cast<size_t>(id)]; }
  const TaskState& worker(Rank rank) const { return task(task_of(rank)); }
  HostState& host(int index) { return hosts[static_cast<size_t>(index)]; }
  const HostState& host(int index) const { return hosts[static_cast<size_t>(index)]; }
  int host_count() const { return static_cast<int>(hosts.size()); }
  const std::string& host_name(int index) const { return plan.hosts[static_cast<size_t>(index)].name; }
  const Inventory& inventory(int index) const {
    static const Inventory kNone;
    const std::optional<Prepared>& prepared = host(index).prepared;
    return prepared ? prepared->inventory : kNone;
  }
  Role role_of(const TaskState& task) const { return plan.hosts[static_cast<size_t>(task.host)].role; }

  bool is_worker(TaskId id) const { return number(id) >= 0 && number(id) < layout.world_size; }
  bool runs_on(TaskId id, int host_index) const {
    return static_cast<size_t>(id) < tasks.size() && task(id).host == host_index && task(id).launched;
  }
  bool any_worker_runs() const { return any_of(workers(), &TaskState::running); }
  bool has_lost_host() const {
    return any_of(hosts, [](const HostState& each) { return each.trouble.has_value(); });
  }
  /// The chief's command has the other hosts work, and tpurun cannot tell their processes from strangers.
  bool works_out_of_sight() const { return plan.launches_on_chief && hosts.size() > 1; }
  /// Under `finish.when: all`, only a worker's own exit shows that it has finished.
  bool accepts_only_exits() const { return plan.finish.when == Finish::When::all; }
  Time time_limit() const { return plan.timeouts.job ? *plan.timeouts.job - plan.time_spent : kNever; }

  /// "rank 2 on cpu01".
  std::string name_of(const TaskState& task) const;
  /// A finding about `task`.
  Finding finding(Problem kind, const TaskState& task, std::string message, std::string hint = {}) const;

  void enter(Phase next) {
    phase = next;
    phase_began = now;
  }
};

}  // namespace tpurun::supervision
