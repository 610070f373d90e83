// One attempt: the I/O around the supervisor. It feeds it events, carries out its actions and decides
// nothing.
#pragma once

#include "launcher/provider/provider.h"
#include "launcher/session/attempt/keyboard.h"
#include "launcher/session/attempt/replica_feed.h"
#include "launcher/supervisor/supervisor.h"
#include "launcher/sync/sender.h"

namespace tpurun {

/// All of its life must be within one Turn of the fleet.
class AttemptDriver : Pinned {
 public:
  /// `listed` is the plan with its hosts as the spec lists them. `code` is null if nothing is synced. Throws
  /// std::system_error.
  AttemptDriver(const Plan& plan, const Plan& listed, RunRecord& record, const sync::SourceTree* code,
                Fleet& fleet, Provider& provider);
  ~AttemptDriver();

  /// Returns when nothing is left to wait for, or with nothing once the chief's replica has the job.
  std::optional<Ending> run();
  void observe(const Event& event);
  bool was_asked_to_detach() const { return replica_feed_.was_asked(); }
  bool has_launched() const { return supervisor_.runs_on(TaskId{0}, 0); }

 private:
  void await_signals();
  void tick();
  void on_report(size_t host, const Report& report);
  void on_link_change(size_t host, LinkState state, const Failure& why);
  void decide();
  void carry_out(const Action& action);
  void launch(const Launch& action);
  void send(size_t host, const Order& order);
  void prepare(size_t host, Prepare order);
  void warm_spares();
  void release_spares();
  void pass_on_input();
  void relieve_links();
  /// `work` runs on another thread. `then` is left out if the attempt has ended by then.
  template <class Work, class Then>
  void offload(Work work, Then then);
  bool is_done();
  bool is_spare(size_t host) const { return host >= plan_.hosts.size(); }
  Time now() const { return monotonic_now() - began_; }

  const Plan& plan_;
  RunRecord& record_;
  Fleet& fleet_;
  Provider& provider_;
  Time began_ = monotonic_now();
  std::optional<sync::Sender> sender_;
  Supervisor supervisor_;
  std::string folded_hosts_;
  Spares spares_;
  Readiness signals_;
  Timer next_decision_, next_relief_, next_tick_;
  std::vector<bool> is_busy_;  ///< For each host, whether its agent has an attempt of ours.
  HostGroup hosts_;
  ReplicaFeed replica_feed_;
  std::shared_ptr<bool> is_alive_ = std::make_shared<bool>();
  Time last_tick_ = wall_clock_now();
  Time decided_at_{};
  std::optional<Time> ends_by_;  ///< Once only spares are waited for.
  size_t input_host_ = 0;
  std::optional<Keyboard> keyboard_;
  bool decision_pending_ = false, relief_pending_ = false, was_away_ = false, is_closing_ = false;
};

}  // namespace tpurun
