// One attempt: the I/O around the supervisor. It feeds it events, carries out its actions and decides
// nothing.
#pragma once

#include <deque>

#include "launcher/session/attempt/replica_feed.h"
#include "launcher/session/owner/run_record.h"
#include "launcher/supervisor/supervisor.h"
#include "launcher/sync/sender.h"

namespace tpurun {

/// What only the resolver knows.
struct ResolverCalls {
  std::function<Variables(const Layout& layout, size_t host, TaskId task)> variables_for;
  /// It blocks, and so runs on another thread. It must own all that it uses.
  std::function<HostFate(Duration persistence)> ask_fate;
};

class AttemptDriver {
 public:
  /// `listed` is the plan with its hosts as the spec lists them. `code` is null if nothing is synced. Throws
  /// std::system_error.
  AttemptDriver(const Plan& plan, const Plan& listed, RunRecord& record, const sync::SourceTree* code,
                AgentImages agent, ResolverCalls resolver);

  /// Returns when nothing is left to wait for, or with nothing once the chief's replica has the job.
  std::optional<Ending> run();
  bool was_asked_to_detach() const { return replica_feed_.was_asked(); }
  bool has_launched() const { return supervisor_.runs_on(TaskId{0}, 0); }

 private:
  void await_signals();
  void tick();
  void on_report(int host, Report report);
  void on_link_change(int host, LinkState state, const Failure& why);
  void observe(const Event& event);
  void decide();
  void carry_out(const Action& action);
  void launch(const Launch& action);
  void prepare(int host, Prepare order);
  void pass_on_input();
  void ask_fate(Duration persistence);
  void relieve_links();
  void send(int host, const Order& order);
  void on_spares_report(int host, const Report& report);
  void stop_with_spares();
  Link& link(int host) { return links_[static_cast<size_t>(host)]; }
  Time now() const { return monotonic_now() - began_; }

  const Plan& plan_;
  RunRecord& record_;
  ResolverCalls resolver_;
  Time began_ = monotonic_now();
  std::optional<sync::Sender> sender_;
  EventLoop loop_;
  DialContext dial_context_;
  std::deque<Link> links_;
  Spares spares_;
  ReplicaFeed replica_feed_;
  Supervisor supervisor_;
  Readiness signals_;
  Timer next_decision_, next_relief_, next_tick_;
  Time last_tick_ = wall_clock_now();
  Time decided_at_{};
  int input_host_ = 0;
  bool decision_pending_ = false, relief_pending_ = false, was_away_ = false;
};

}  // namespace tpurun
