// The I/O around the controller. It takes each step that the machine names, and decides nothing.
#pragma once

#include <system_error>

#include "launcher/run/controller.h"
#include "launcher/session/attempt/attempt_driver.h"
#include "launcher/session/fetch/here_copy.h"
#include "launcher/session/follow/follower.h"
#include "launcher/session/hosts/queueing.h"
#include "launcher/session/owner/code.h"
#include "launcher/session/owner/notifier.h"

namespace tpurun {

/// What a run needs of the resolver. The calls block, and may throw Interrupted.
struct RunResolver {
  /// The plan as the spec gives it, which may lack its hosts.
  std::function<const Plan&()> draft;
  /// The plan for the next attempt, or why there is none.
  std::function<std::variant<Plan, Finding>(bool rereads_hosts)> find_plan;
  std::function<ResolverCalls(const Plan&)> calls_for;
  std::function<HostFate(const Tpu&)> ask_fate;
};

/// For an error of this machine's, while an attempt was being prepared or supervised.
Finding cause_of(const std::system_error& error);

/// How a tpurun leaves its run.
struct Departure {
  run::Leave leave;
  std::string report;  ///< As it was last written.
  Strings errors;
  bool was_signalled = false;  ///< It has been told to stop, or to end the run.
};

class Owner {
 public:
  /// `plan` is the one that `record` refers to, and is replaced for each attempt.
  Owner(Plan& plan, RunRecord& record, AgentImages agent, RunResolver resolver)
      : plan_(plan), record_(record), agent_(agent), resolver_(std::move(resolver)) {}

  /// Blocks until the machine leaves.
  Departure run(run::Controller::Purpose purpose);
  /// Only keeps the code, and takes a place in the queue, from which another tpurun will start the run.
  void enqueue();

 private:
  run::Event take(const run::Pause& step);
  run::Event take(const run::RunHook& step);
  run::Event take(const run::Attempt& step);
  run::Event take(const run::Look& step);
  run::Event take(const run::AskFate& step);
  run::Event take(const run::KeepEnding& step);
  run::Event take(const run::Fetch& step);
  run::Event take_or_be_interrupted(const run::Step& step);

  run::Interruption take_interruption();

  /// Returns what has ended the run, if it does not get its turn.
  std::optional<run::Event> queue_for_hook();
  /// Returns whether it has its hosts.
  bool queue_for(Plan& found);
  void backdate_outputs();
  void take_up_plan();
  void take_hosts_from_record();
  void place_folders();
  void adopt(Plan found, const run::Attempt& step);
  void bring_last_checkpoint(const run::Fetch& step, run::Fetched& fetched);
  run::Move begin(run::Controller& machine, run::Controller::Purpose purpose);
  void note_debt(const run::Owe& debt);
  void note_outputs(const HostFiles& files);
  void write(const run::Note& note);
  void write_report(const Ending& ending);
  Summary with_all_warnings(Summary summary) const;
  Follower& follower();

  Plan& plan_;
  RunRecord& record_;
  AgentImages agent_;
  RunResolver resolver_;
  Code code_{record_};
  Plan listed_;  ///< With the hosts as the spec lists them.
  Notifier notifier_{plan_, record_};
  HereCopy here_{record_, agent_};
  std::optional<Follower> follower_;
  std::optional<Queueing> queueing_;
  Fd place_, hook_turn_;
  bool is_taken_up_ = false, is_settling_ = false;
  Departure departure_;
};

}  // namespace tpurun
