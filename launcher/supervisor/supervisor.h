// The supervisor of one attempt is a pure state machine: events and the time go in, actions come out.
// It has no socket, clock or thread.
#pragma once

#include "launcher/supervisor/steps.h"

namespace tpurun {

class Supervisor : Pinned {
 public:
  /// Time counts from this moment, at which every host is being dialled. `plan` must outlive it.
  Supervisor(const Plan& plan, std::string run_id);

  /// Takes note of an event. Call `decide` after one or several.
  void observe(const Event& event, Time now);
  Actions decide(Time now);
  /// When `decide` must be called even if no event has come.
  std::optional<Time> deadline() const { return clerk_.wake(); }

  /// A decision looks at every task, so in a large job events wait this long for one. That keeps the cost
  /// linear.
  Duration pace() const { return Duration((job_.hosts.size() + job_.tasks.size()) / 256); }
  const Layout& layout() const { return job_.layout; }
  bool is_running() const { return job_.phase == supervision::Phase::running && !job_.verdict; }
  /// Whether `task` is one that `host` may speak of.
  bool runs_on(TaskId task, int host) const { return job_.runs_on(task, host); }
  Summary summary() const;
  /// Nothing until `Over` has come.
  std::optional<Ending> ending() const;

 private:
  /// Faults that only await their stacks.
  struct Settled {
    std::vector<supervision::AwaitsStacks> faults;
    Time at{};
  };

  void observe_signal(int signal);
  void observe_request(RunRequest request);
  /// Asks the policies about a job that may still be at work.
  void judge_work();
  /// Asks them about one whose workers have all gone.
  void judge_results();
  /// Takes the place of `judge_work` once a fault only awaits its stacks.
  void await_stacks(const Settled& settled);
  /// Gives whether the workers are being stopped.
  bool dismiss(const supervision::Dismissal& dismissal);
  /// Puts the case to the arbiter, and takes up its verdict if there is one.
  void submit(Case facts);
  RankSummary summarise(const supervision::TaskState& worker) const;
  Duration unsafe_for() const;
  Time faulted_at() const;
  Time useful_until() const;

  supervision::Job job_;
  supervision::Clerk clerk_{job_};
  supervision::Startup startup_;
  supervision::CheckpointCoordinator checkpoints_;
  supervision::EarlyUpload early_upload_;
  supervision::StatusRequests status_requests_;
  supervision::PolicyPtr failure_, interruption_, devices_, results_;
  std::vector<supervision::PolicyPtr> while_running_;
  std::optional<Settled> settled_;
  std::optional<Fault> blamed_;  ///< The fault that the verdict rests on.
};

}  // namespace tpurun
