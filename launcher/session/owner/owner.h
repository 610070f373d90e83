// The I/O around the controller, in the tpurun that owns a run. It takes each step that the controller names,
// stores the journal before it does, and decides nothing.
#pragma once

#include <set>

#include "launcher/session/attempt/attempt_driver.h"
#include "launcher/session/fetch/here_copy.h"
#include "launcher/session/follow/follower.h"
#include "launcher/session/owner/code.h"
#include "launcher/session/owner/hooks.h"
#include "launcher/session/supply/lending.h"

namespace tpurun {

/// For an error of this machine's, while an attempt was being prepared or supervised.
Finding cause_of(const std::system_error& error);

/// How a tpurun leaves its run.
struct Departure {
  run::Leave leave;
  RunFacts run;
  std::string report;  ///< As it was last written.
  Strings errors;
};

class Owner : Pinned {
 public:
  /// `journal` has no run facts for a new run. The references must outlive it.
  Owner(RunDirectory& directory, Journal journal, Provider& provider, Display& display, AgentImages agents);
  ~Owner();

  /// Blocks until the controller leaves. A watcher may have the run by then.
  Departure run(run::Place place, RunRequest request);
  /// Once the display has shown all that it will.
  void cut_logs() { record_.output.keep_within_limit(); }

 private:
  // owner.cpp
  void take_up_plan();
  void place_folders();
  void follow_folder();
  void await_requests();
  void hear(RunRequest request);
  std::optional<RunRequest> find_due_request() const;
  run::Event take_or_be_interrupted(const run::Step& step);
  void write(const run::Note& note);
  void write_report(const Ending& ending);
  Summary with_all_warnings(Summary summary) const;
  void dismiss_agents();
  void release_hosts();
  void keep_records(const Ending& ending);
  void depart(const run::Leave& leave);
  void backdate_outputs();

  // steps.cpp
  run::Event take(const run::Pause& step);
  run::Event take(const run::Rest& step);
  run::Event take(const run::Enqueue& step);
  run::Event take(const run::AwaitTurn& step);
  run::Event take(const run::RunHook& step);
  run::Event take(const run::Acquire& step);
  run::Event take(const run::Attempt& step);
  run::Event take(const run::Look& step);
  run::Event take(const AskFate& step);
  run::Event take(const run::KeepEnding& step);
  run::Event take(const run::Fetch& step);
  run::Event take(const run::CheckHosts& step);
  const std::string& queue_place(const Plan& plan);
  void adopt_plan();
  /// Gives what keeps the attempt from starting.
  std::optional<Finding> supply();
  Follower& follower();
  std::optional<bool> invite(const Host& host, const RejoinVoters& order);
  void note_outputs(const HostFiles& files);
  void bring_last_checkpoint(const run::Fetch& step, run::Fetched& fetched);

  Provider& provider_;
  Plan plan_ = provider_.draft().plan;  ///< Of the current attempt.
  Plan listed_;                         ///< With the hosts as the provider has given them.
  RunRecord record_;
  Journal& journal_ = record_.journal;
  run::State& state_ = journal_.state;
  run::Place place_ = run::Place::starter;
  Code code_{record_};
  Notifier notifier_{plan_, record_};
  AgentImages agents_;
  HereCopy here_{record_, agents_};
  Lender lender_{record_.directory.id(), agents_};
  Fd queue_place_, hook_turn_;
  Departure departure_;
  bool was_interrupted_ = false;

  // These are only touched by handlers, or during a Turn.
  Fleet fleet_{agents_};
  std::optional<Readiness> requests_;
  std::set<RunRequest> pending_;  ///< Those that the controller has not been told.
  const run::Step* step_ = nullptr;
  AttemptDriver* driver_ = nullptr;

  std::optional<Follower> follower_;
};

}  // namespace tpurun
