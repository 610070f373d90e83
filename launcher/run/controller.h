// A run from its first hook to its report: attempts, restarts, hooks, fetching and detaching.
//
// Like the supervisor it is a pure state machine, with no socket, clock or file. It names one step at a time,
// and is told what came of it. Its verdicts are the arbiter's.
#pragma once

#include "launcher/run/restart.h"
#include "launcher/run/steps.h"
#include "launcher/supervisor/arbiter.h"

namespace tpurun::run {

class Controller {
 public:
  enum class Purpose : uint8_t {
    start,
    queued,  ///< It starts a detached run whose turn has come, and follows it.
    attach,
    stop,   ///< The exit status then only says whether the run has ended.
    fetch,  ///< It only says whether the outputs are here.
    voter,  ///< It runs on a host, and leaves the outputs, and all that follows the last attempt, to
            ///< tpurun.
  };

  /// `plan` must outlive it, and is that of the current attempt. Times count from the run's beginning.
  Controller(const Plan& plan, std::string run_id, Purpose purpose, History history = {});

  Move start(Time now);
  /// For a detached run whose attempt began at `origin`. `kept` is its ending, if that is already here.
  Move take_up(Time origin, std::optional<Ending> kept, Time now);
  /// For a run that has ended, and still owes its outputs.
  Move settle(Time origin, Ending ending, Time now);
  Move resume(const Event& event, Time now);

 private:
  /// What the machine is waiting for.
  enum class Stage : uint8_t {
    restart_pause,
    before_hook,
    attempt,
    retry_pause,
    following,
    keeping,
    fetching,
    after_hook
  };

  Step on(const Resumed& event);
  Step on(const HookEnded& event);
  Step on(const AttemptEnded& event);
  Step on(const AttemptBroke& event);
  Step on(const Interruption& event);

  Step begin_attempt();
  Step launch();
  void begin_patience();
  Step end_or_retry(Ending ending);

  bool would_seat_others(const Roster& roster) const;
  struct NextAttempt {
    History history;
    RestartChoice choice;
  };
  NextAttempt plan_restart() const;
  Step restart_or_conclude();
  Step conclude();
  Leave leave_with_report();

  // fetching.cpp
  Step fetch(Ending ending);
  Step on(const Fetched& event);
  Step interrupt_fetch(const Interruption& event);
  void resume_silences();
  bool note_silences(const Strings& hosts);
  Step hold(const Ending& own, const std::string& until);

  // following.cpp
  Step on(const HandedOver& event);
  Step on(const Seen& event);
  Step on(const HostFate& event);
  Step begin_following();
  Step look();
  Step interrupt_following(const Interruption& event);
  Step leave_as_it_is(int signal);
  Step leave_for_later(const std::string& trouble);

  Ending decide(const Case& facts, Summary summary = {});

  const Ending& ending() const;
  void say(std::string message) {
    notes_.emplace_back(Notice{Notice::Level::info, {.message = std::move(message)}});
  }
  void warn(Finding finding) { notes_.emplace_back(Notice{Notice::Level::warning, std::move(finding)}); }
  Move make_move(Step step) { return {std::exchange(notes_, {}), std::move(step)}; }

  const Plan& plan_;
  std::string run_id_;
  Purpose purpose_;
  History history_;
  Stage stage_ = Stage::restart_pause;
  std::vector<Note> notes_;
  Time now_{}, origin_{};
  bool is_to_stop_ = false;

  std::optional<Ending> ending_;  ///< Of the current attempt.
  bool is_kept_ = false;          ///< It is stored, so a later tpurun can fetch its outputs.
  Time safe_at_{};                ///< From then on, no worker of that attempt can still be running.
  bool is_last_fetch_ = false, has_files_due_ = false;
  bool is_settling_ = false, is_owed_ = false;

  Time give_up_at_{};  ///< On hosts that do not come back.
  std::optional<Time> unreachable_since_;
  Duration retry_pause_{};
  size_t reseatings_ = 0;  ///< Of the current attempt.
  Seen seen_;
  bool has_seen_it_run_ = false;
};

}  // namespace tpurun::run
