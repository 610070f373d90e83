// The supervisor is a pure state machine: events and the time go in, actions come out.
// It has no socket, clock or thread.
#pragma once

#include "launcher/supervisor/job.h"

namespace tpurun {

class Supervisor {
 public:
  /// Time counts from this moment, at which every host is being dialled. `plan` must outlive it.
  Supervisor(const Plan& plan, std::string run_id);

  /// Takes note of an event. Call `decide` after one or several.
  void observe(const Event& event, Time now);
  Actions decide(Time now);
  /// When `decide` must be called even if no event has come.
  std::optional<Time> deadline() const { return job_.wake; }

  /// A decision looks at every task, so in a large job events wait this long for one. That keeps the cost
  /// linear.
  Duration pace() const { return Duration((job_.hosts.size() + job_.tasks.size()) / 256); }
  const Layout& layout() const { return job_.layout; }
  bool is_running() const { return job_.phase == supervision::Phase::running && !job_.verdict; }
  /// Whether `task` is one that `host` may speak of.
  bool runs_on(TaskId task, int host) const;
  /// Complete once `Done` has come.
  Summary summary() const;

 private:
  void observe_absence(const WasAway& away);
  Duration unsafe_for() const;
  void observe_link(const LinkChanged& change);

  supervision::Job job_;
};

}  // namespace tpurun
