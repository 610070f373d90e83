// A run from its place in the queue to its last hook: attempts, restarts, detaching and fetching.
//
// Like the supervisor it is a pure state machine, with no socket, clock or file. It names one step at a time,
// and is told what came of it. Whoever drives it stores its state before each step, so another controller can
// go on from there. Its verdicts are the arbiter's.
#pragma once

#include "launcher/run/restart.h"
#include "launcher/run/steps.h"
#include "launcher/supervisor/arbiter.h"

namespace tpurun::run {

/// Where a controller runs.
enum class Place : uint8_t {
  starter,  ///< In the tpurun that starts the run. To it alone, Ctrl-C means stop.
  command,  ///< In a later one, such as `attach`, which has found the run without an owner.
  watcher,  ///< In the background. Where the others leave, it rests and tries again.
  host,     ///< In the voters' leader. It has no hooks, no credentials and no place for outputs.
};

class Controller {
 public:
  /// `plan` is that of the current attempt. It and `state` must outlive the controller. Times count from the
  /// run's beginning.
  Controller(const Plan& plan, std::string run_id, Place place, State& state)
      : plan_(plan), run_id_(std::move(run_id)), place_(place), state_(state) {}

  /// `request` is what the run has been taken up for.
  Move begin(Time now, RunRequest request = RunRequest::attach);
  Move resume(const Event& event, Time now);

 private:
  // controller.cpp
  Step carry_on();
  Step on(const Resumed& event);
  Step on(const Signalled& event);
  Step on(const Requested& event);
  void note(RunRequest request);
  Step leave(std::string error = {});
  Step leave_as_it_is(int signal);
  Step leave_detached(int exit_code);
  Step wait_out(std::string trouble);
  bool needs_watcher() const;

  // attempts.cpp
  Step enter_queue();
  void take_turn();
  Step begin_attempt();
  Step on(const HookEnded& event);
  void begin_patience();
  Step acquire();
  Step on(const Acquired& event);
  Step on(const AttemptEnded& event);
  Step on(const AttemptBroke& event);
  Step end_or_retry(Ending ending);
  bool would_seat_others(const Roster& roster) const;
  std::pair<History, RestartChoice> plan_restart(const Ending& ending) const;
  Step restart_or_conclude();

  // following.cpp
  Step on(const HandedOver& event);
  Step begin_following();
  Step on(const Seen& event);
  Step on(const HostFate& event);
  Step judge(const HostFate& fate);

  // concluding.cpp
  Step fetch(Ending ending);
  Step on(const Fetched& event);
  Step interrupt_fetch();
  bool note_silences(const Strings& hosts);
  Step hold(const std::string& until);
  Step check_hosts();
  Step on(const HostsChecked& event);
  Step conclude();
  Step end_after_hook(const HookEnded& event);
  void report();

  /// Its owner has died while it supervised, so the hosts are stopping the workers.
  bool is_orphaned() const {
    return place_ != Place::starter && !state_.is_detached && state_.phase == Phase::supervised;
  }
  bool is_to_stop() const { return state_.stop || signal_ != 0; }
  Fault interruption() const;
  Ending decide(const Case& facts, Summary summary = {});
  /// The attempt's ending as it is reported, and as it was before the fetch.
  const Ending& ending() const;
  const Ending& own_ending() const;
  void say(std::string message) { notes_.emplace_back(Notice::info(std::move(message))); }
  void warn(Finding finding) { notes_.emplace_back(Notice{Notice::Level::warning, std::move(finding)}); }
  Move make_move(Step step) { return {std::exchange(notes_, {}), step_ = std::move(step)}; }

  const Plan& plan_;
  std::string run_id_;
  Place place_;
  State& state_;
  RunRequest request_ = RunRequest::attach;
  Step step_;  ///< The one that is under way.
  std::vector<Note> notes_;
  Time now_{};
  int signal_ = 0;
  bool is_told_to_give_up_ = false;

  std::optional<Ending> ending_;
  Time safe_at_{};  ///< From then on, no worker of the last attempt can still be running.
  bool is_last_fetch_ = false;

  bool is_retrying_ = false;  ///< The pause is one between tries at the same attempt.
  Time give_up_at_{};         ///< On hosts that do not come back.
  Duration retry_pause_{};
  size_t reseatings_ = 0;

  Seen seen_;
  bool has_seen_it_run_ = false;
  std::optional<Time> unreachable_since_, failing_since_;
};

}  // namespace tpurun::run
