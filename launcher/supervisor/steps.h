// The supervisor's own steps. Unlike a policy they change the facts, by noting what was heard or done. None
// of them makes a verdict: what goes wrong in one is a finding like any other.
#pragma once

#include <map>

#include "launcher/supervisor/checkpoints/coordinator.h"

namespace tpurun::supervision {

// observing.cpp
void observe_report(Job& job, Clerk& clerk, int host, const Report& report);
void observe_link(Job& job, Clerk& clerk, const LinkChanged& change);
void observe_spare(Job& job, Clerk& clerk, const SpareChanged& change);
void observe_stop_signal(Job& job, int signal);

// unheard.cpp
void discount_unheard_time(Job& job);
/// When `host` is heard again.
void keep_evidence_fresh(Job& job, int host);

// declaration.cpp
void note_declaration(Job& job, Clerk& clerk);

// caches.cpp
class CacheExchange {
 public:
  /// Returns whether it is over.
  bool advance(Job& job, Clerk& clerk);
  bool are_alike() const { return trouble_.empty(); }

 private:
  enum class Stage : uint8_t { unbegun, collecting, spreading, over };
  void collect(Job& job, Clerk& clerk);
  void spread(Job& job, Clerk& clerk);
  void order(Job& job, Clerk& clerk, int host, TakeCaches order);

  Stage stage_ = Stage::unbegun;
  std::string trouble_;
};

// startup.cpp
class Startup {
 public:
  /// Takes the job from the logins to the start of its workers.
  Findings advance(Job& job, Clerk& clerk, CheckpointCoordinator& checkpoints);

 private:
  void tell_progress(const Job& job, Clerk& clerk);

  CacheExchange caches_;
  Time next_notice_{};
  Strings told_;
};

// addresses.cpp
/// Asks the hosts to try the chief's addresses, where that is needed.
void begin_probing(const Job& job, Clerk& clerk);
/// Puts each host's addresses into the layout. It is pending until the hosts have answered.
Findings finish_probing(Job& job, Clerk& clerk);

// services.cpp
void launch_services(Job& job, Clerk& clerk);
/// It is pending until all are ready.
Findings await_services(const Job& job, Clerk& clerk);

// hidden_work.cpp
/// Sets TaskState::seen_at_work from a glance.
void note_hidden_work(Job& job, int host, const Answer& answer);

// fate.cpp
/// Announces the verdict, or first asks the provider about it.
void publish_verdict(Job& job, Clerk& clerk, const Verdict& verdict);
void note_metadata(Job& job, int host, const Metadata& metadata);
std::optional<Fault> find_notice(const Job& job);
void await_fate(Job& job, Clerk& clerk);

// stopping.cpp
/// Whether the job is sound, so that a worker that catches SIGTERM gets its time and its collectives.
bool may_checkpoint(const Job& job);
void stop_task(Job& job, Clerk& clerk, TaskState& task);
/// SIGTERM now, and SIGKILL once the workers have had the time that the verdict gives them.
void stop_all(Job& job, Clerk& clerk);
/// Kills the tasks whose time is up, and notes when none is worth waiting for any more.
void press_tasks(Job& job, Clerk& clerk);
/// Once the job has its verdict and is empty, ends the agents.
void close_links(Job& job, Clerk& clerk);

// status.cpp
/// `tpurun status` and `tpurun stacks`.
class StatusRequests {
 public:
  void add(Ask::For what, Time now) { asked_.emplace(what, now); }
  void answer(const Job& job, Clerk& clerk);

 private:
  std::map<Ask::For, Time> asked_;
};

// The supervisor as the workers' meeting place: the store, the barriers and the groups. This code keeps
// Job::meetings and answers the workers' calls. It never ends the job.

// store.cpp
void on_called(Job& job, Clerk& clerk, const Called& called);
/// Fails the waits that can no longer be met.
void settle_store(Job& job, Clerk& clerk);

// groups.cpp
void on_group_message(Job& job, Clerk& clerk, Caller caller, const Strings& fields);
void settle_groups(Job& job, Clerk& clerk);
/// "all_reduce #3".
std::string call_name(const GroupWait& wait);
/// Warns of a member that has kept the others waiting for much of the group's life.
void name_straggler(const Job& job, Clerk& clerk, const WorkerGroup& group);

// mpi.cpp
void on_mpi_call(Job& job, Clerk& clerk, TaskState& task, const MpiCalled& call);

}  // namespace tpurun::supervision
