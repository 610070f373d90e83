// The controller's beginning and end, and what it does on a signal or a request.
#include "launcher/run/controller.h"

#include <fmt/core.h>

#include <csignal>
#include <stdexcept>

namespace tpurun::run {
namespace {

constexpr Duration kShortestRest = 5s, kLongestRest = 5min;
/// The watcher gives up hosts that have been out of reach for so long.
constexpr Duration kLongestAbsence = std::chrono::hours(7 * 24);

template <class... Kinds>
bool is_any(const Step& step) {
  return (std::holds_alternative<Kinds>(step) || ...);
}

bool is_after_hook(const Step& step) { return is_any<RunHook>(step) && std::get<RunHook>(step).is_after; }

}  // namespace

bool interrupts(RunRequest request, const Step& step) {
  if (request == RunRequest::detach) return is_any<Look>(step);
  if (!ends_job(request)) return is_any<Rest>(step);
  return !is_after_hook(step) && !is_any<Enqueue, KeepEnding, CheckHosts>(step);
}

Move Controller::begin(Time now, RunRequest request) {
  now_ = now;
  note(request_ = request);
  if (place_ != Place::starter) return make_move(carry_on());
  if (!plan_.queue.is_on) return make_move(begin_attempt());
  state_.phase = Phase::queued;
  return make_move(plan_.detach ? Enqueue{} : enter_queue());
}

Move Controller::resume(const Event& event, Time now) {
  now_ = now;
  return make_move(std::visit([this](const auto& alternative) { return on(alternative); }, event));
}

/// Goes on from the state alone, which an owner that has died may have left at any step.
Step Controller::carry_on() {
  // Nobody has listened while no tpurun ran, as when this machine was off.
  for (Silence& silence : state_.silences)
    silence.noted_at = std::max(silence.noted_at, now_ - kLongestRest - 1min);
  if (place_ != Place::host && plan_.hooks.after.empty()) state_.owes_hook = false;
  begin_patience();
  const bool needs_no_fetch = state_.phase == Phase::ended && !state_.owes_fetch;
  if (state_.stop == RunRequest::abandon || needs_no_fetch) {
    if (!state_.ending)
      state_.ending = decide({.faults = {{Outcome::host_lost,
                                          {.kind = Problem::host_lost,
                                           .message = "its hosts were given up by `tpurun rm --force`"}}}});
    ending_ = {state_.verdict.value_or(own_ending().verdict), own_ending().summary};
    return check_hosts();
  }
  if (state_.phase >= Phase::fetching) {
    Ending stored = own_ending();
    if (state_.was_held || state_.verdict) stored.summary.silent_hosts.clear();
    if (state_.verdict) return fetch(std::move(stored));
    notes_.emplace_back(Show{stored.verdict});
    return state_.is_detached ? end_or_retry(std::move(stored)) : fetch(std::move(stored));
  }
  if (state_.may_be_on_hosts()) return begin_following();
  if (is_orphaned()) {
    say("its tpurun has died; waiting until the workers must have stopped");
    return Pause{kRedialLease + plan_.timeouts.kill + 1s};
  }
  if (!state_.is_detached)
    return fetch(decide({.faults = {{Outcome::interrupted,
                                     {.kind = Problem::killed,
                                      .message = "its tpurun was killed, or the machine of that went down, "
                                                 "and the workers were then stopped"},
                                     {.signal = SIGKILL}}}}));
  if (state_.stop) return fetch(decide({.faults = {interruption()}}));
  if (state_.phase == Phase::queued) return enter_queue();
  // The last owner may have died just as it started workers, or while it waited for a lost host to stop.
  const bool has_lost_host = !state_.history.roster.absent.empty();
  return Pause{state_.phase == Phase::supervised || has_lost_host ? stopping_lease(plan_) : 0ms};
}

const Ending& Controller::ending() const {
  if (!ending_) throw std::logic_error("the attempt has not ended");
  return *ending_;
}

const Ending& Controller::own_ending() const {
  if (!state_.ending) throw std::runtime_error("the run's journal does not say how its job has ended");
  return *state_.ending;
}

Ending Controller::decide(const Case& facts, Summary summary) {
  const Verdict verdict = Arbiter::settle(facts, std::max<Duration>(now_ - state_.origin, 0ms));
  notes_.emplace_back(Decided{verdict});
  return {verdict, std::move(summary)};
}

Fault Controller::interruption() const {
  return interruption_by(signal_ != 0 ? signal_ : SIGTERM, signal_ == 0);
}

Step Controller::on(const Resumed& /*event*/) {
  const bool was_orphaned = is_orphaned();
  if (was_orphaned) state_.phase = Phase::starting;
  if (was_orphaned || is_any<Rest>(step_)) return carry_on();
  if (is_any<KeepEnding>(step_)) return end_or_retry(own_ending());
  if (!is_any<Enqueue>(step_)) return is_any<Pause>(step_) && is_retrying_ ? acquire() : begin_attempt();
  state_.is_detached = true;
  say(fmt::format("queued; `tpurun attach {}` waits for its end", run_id_));
  return leave_detached(0);
}

Step Controller::on(const Signalled& event) {
  if (is_after_hook(step_)) return end_after_hook({.code = 128 + event.signal});
  // A second Ctrl-C lets the starter leave a job that its hosts are stopping.
  const bool is_following = is_any<Look, AskFate>(step_);
  if (place_ != Place::starter ||
      (is_following ? state_.stop.has_value() : state_.is_detached && is_any<KeepEnding, Fetch>(step_)))
    return leave_as_it_is(event.signal);
  if (is_following) return on(Requested{RunRequest::stop});
  signal_ = event.signal;
  return is_any<Fetch>(step_) ? interrupt_fetch() : fetch(decide({.faults = {interruption()}}));
}

void Controller::note(RunRequest request) {
  state_.note(request);
  is_told_to_give_up_ = is_told_to_give_up_ || request == RunRequest::give_up;
}

Step Controller::on(const Requested& event) {
  if (event.request == RunRequest::detach) return leave_detached(exit_status::kHostLost);
  note(event.request);
  if (is_any<Rest, Look, AskFate>(step_) || is_orphaned() || event.request == RunRequest::abandon)
    return carry_on();
  if (!is_any<Fetch>(step_)) return fetch(decide({.faults = {interruption()}}));
  return place_ == Place::starter && !state_.is_detached ? interrupt_fetch() : fetch(own_ending());
}

/// Whether anything of the run would wait for this machine.
bool Controller::needs_watcher() const {
  if (place_ == Place::watcher || state_.phase == Phase::ended) return false;
  if (state_.phase < Phase::replicated) return state_.is_detached;
  return state_.stop || state_.owes_hook || plan_.restart.most > 0 || plan_.checkpoints.here ||
         !plan_.checkpoints.to.empty() || !plan_.hooks.notify.empty() ||
         any_of(plan_.outputs, &DeclaredOutput::fetch);
}

Step Controller::leave(std::string error) {
  return Leave{exit_status_of(state_, request_), state_.verdict ? ending_ : std::nullopt, false,
               needs_watcher(), std::move(error)};
}

Step Controller::leave_detached(int exit_code) {
  return Leave{.exit_code = exit_code, .has_detached = true, .needs_watcher = needs_watcher()};
}

Step Controller::leave_as_it_is(int signal) {
  say(fmt::format(
      "leaving the run as it is; `tpurun attach {0}` takes it up again, and `tpurun stop {0}` ends it",
      run_id_));
  return Leave{.exit_code = 128 + signal, .needs_watcher = needs_watcher()};
}

/// What the run owes cannot be done now, and stays owed.
Step Controller::wait_out(std::string trouble) {
  state_.trouble = trouble;
  const Duration absence = now_ - failing_since_.emplace(failing_since_.value_or(now_));
  if (place_ != Place::watcher || absence > kLongestAbsence) return leave(std::move(trouble));
  // A try may download much before it fails.
  return Rest{std::clamp(absence / 10, kShortestRest, kLongestRest)};
}

}  // namespace tpurun::run
