// The controller from one attempt to the next: the queue, `hooks.before_attempt`, the hosts and restarts.
#include <fmt/core.h>

#include "launcher/run/controller.h"
#include "launcher/run/results.h"

namespace tpurun::run {
namespace {

constexpr Duration kFirstRetryPause = 500ms, kLongestRetryPause = 15s;

Fault fault_of_before_hook(const HookEnded& hook, const Plan& plan) {
  if (hook.how != HookEnded::How::ran_over) {
    const bool has_exited = hook.how == HookEnded::How::exited;
    return {has_exited ? Outcome::not_started : Outcome::stalled,
            describe_hook("before_attempt", hook, plan)};
  }
  Fault fault = job_timeout(plan.timeouts);
  fault.cause.message += " while `hooks.before_attempt` still ran";
  fault.cause.evidence = hook.last_lines;
  return fault;
}

/// The hook may make the hosts, so the run cannot queue on them. It takes turns with this machine's runs
/// instead.
bool takes_turns(const Plan& plan) { return !plan.hooks.before_attempt.empty() && plan.queue.hosts == 0; }

}  // namespace

Step Controller::enter_queue() { return takes_turns(plan_) ? AwaitTurn{} : begin_attempt(); }

void Controller::take_turn() {
  state_.has_had_turn = true;
  state_.owes_hook = !plan_.hooks.after.empty();
}

Step Controller::begin_attempt() {
  // Until a queued run has its turn, the hosts are another's.
  if (state_.phase != Phase::queued || takes_turns(plan_)) {
    state_.phase = Phase::starting;
    take_turn();
  }
  state_.origin = now_;
  if (plan_.hooks.before_attempt.empty()) {
    begin_patience();
    return acquire();
  }
  const History& history = state_.history;
  RunHook hook{.limit = plan_.timeouts.job ? *plan_.timeouts.job - history.spent() : kNever};
  if (!history.verdicts.empty()) hook.outcome = history.verdicts.back().outcome();
  return hook;
}

Step Controller::on(const HookEnded& event) {
  if (state_.phase == Phase::ended) return end_after_hook(event);
  if (event.how != HookEnded::How::exited || event.code != 0)
    return fetch(decide({.faults = {fault_of_before_hook(event, plan_)}}));
  state_.history.hook_time += now_ - state_.origin;
  begin_patience();
  return acquire();
}

void Controller::begin_patience() {
  give_up_at_ = now_ + (state_.history.verdicts.empty() ? 0ms : plan_.restart.wait);
  retry_pause_ = kFirstRetryPause;
  reseatings_ = 0;
  is_retrying_ = false;
}

Step Controller::acquire() {
  const History& history = state_.history;
  state_.origin = now_;
  Acquire step{place_ != Place::starter || !plan_.hooks.before_attempt.empty() || !history.verdicts.empty(),
               state_.hosts_taken, plan_.queue.wait};
  std::erase_if(step.kept, [&](const std::string& host) { return has(history.roster.absent, host); });
  if (step.kept.size() < state_.hosts_taken.size())
    step.timeout = std::max(give_up_at_ - now_, plan_.timeouts.host);
  return step;
}

Step Controller::on(const Acquired& event) {
  state_.hosts_taken = keep_places(state_.hosts_taken, event.taken);
  take_turn();
  state_.is_detached = place_ != Place::starter;
  state_.phase = Phase::supervised;
  state_.origin = now_;
  return Attempt{};
}

Step Controller::on(const AttemptEnded& event) {
  if (event.signal != 0 && place_ != Place::starter && !state_.stop) {
    state_.phase = Phase::starting;
    return leave_as_it_is(event.signal);
  }
  signal_ = event.signal;
  return end_or_retry(event.ending);
}

Step Controller::on(const AttemptBroke& event) {
  return end_or_retry(
      decide({.faults = {{event.had_started ? Outcome::failed : Outcome::not_started, event.cause}}}));
}

bool Controller::would_seat_others(const Roster& roster) const {
  const auto is_unwanted = [&](const Host& host) {
    return has(roster.absent, host.name) || has(roster.shunned, host.name);
  };
  const bool has_other_way =
      !all_of(plan_.spares, is_unwanted) || (plan_.min_hosts > 0 && !roster.absent.empty());
  return has_other_way && any_of(plan_.hosts, is_unwanted);
}

Step Controller::end_or_retry(Ending ending) {
  if (!may_mend_by_waiting(ending.verdict)) return fetch(std::move(ending));
  if (is_to_stop())
    return fetch(now_ >= give_up_at_ ? std::move(ending)
                                     : decide({.faults = {interruption()}}, ending.summary));
  Roster roster = roster_after(plan_, state_.history.roster, ending, nullptr);
  // No spare can stand in for the hosts that have the checkpoint, so the next try waits for all of them.
  const bool awaits_copies = ending.verdict.kind() == Problem::checkpoint_lost;
  if (awaits_copies) roster.absent.clear();
  const bool has_others = !awaits_copies && would_seat_others(roster) && has_enough_hosts(plan_, roster) &&
                          reseatings_++ < plan_.hosts.size() + plan_.spares.size();
  if (!has_others && now_ >= give_up_at_) return fetch(std::move(ending));

  if (!roster.absent.empty() || awaits_copies) state_.history.roster = roster;
  if (state_.phase != Phase::queued) state_.phase = Phase::starting;
  state_.ending.reset();
  const Finding cause = ending.verdict.cause().value_or(Finding{});
  if (has_others) {
    warn(cause);
    return acquire();
  }
  // Whoever attaches to a detached run only sees the verdicts of whole attempts.
  if (plan_.detach) say(cause.message);
  say(fmt::format("waiting for the hosts to come back, for another {} (`restart.wait`)",
                  format_duration(give_up_at_ - now_)));
  is_retrying_ = true;
  return Pause{std::exchange(retry_pause_, std::min(retry_pause_ * 2, kLongestRetryPause))};
}

/// What would follow that ending if nobody had asked the run to stop.
std::pair<History, RestartChoice> Controller::plan_restart(const Ending& ending) const {
  History next = state_.history;
  next.roster =
      roster_after(plan_, next.roster, ending, next.verdicts.empty() ? nullptr : &next.verdicts.back());
  next.verdicts.push_back(ending.verdict);
  next.stints.push_back(stint_of(ending, state_.origin));
  next.set_up.insert(ending.summary.set_up.begin(), ending.summary.set_up.end());
  const bool can_restart = place_ == Place::host
                               ? plan_.restarts_on_hosts()
                               : !state_.verdict && (place_ == Place::starter || state_.is_detached);
  const RestartChoice choice =
      can_restart ? choose_restart(plan_.restart, next, would_seat_others(next.roster)) : RestartChoice{};
  if (choice.steps_back) next.step_back = next.verdicts.size();
  return {std::move(next), choice};
}

Step Controller::restart_or_conclude() {
  auto [next, choice] = plan_restart(ending());
  if (!choice.reason.empty() && !is_to_stop()) say("no restart: " + choice.reason);
  if (!choice.restarts || is_to_stop()) return check_hosts();
  state_.history = std::move(next);
  state_.phase = Phase::starting;
  state_.ending.reset();
  append(notes_, {CloseAttempt{ending()}, Notify{Notify::Of::restart, {}, ending().verdict}});
  const Duration pause = std::max(choice.pause, safe_at_ - now_);
  say(fmt::format("restart {} of {}{}{}", state_.history.verdicts.size(), plan_.restart.most,
                  pause > 0ms ? " in " + format_duration(pause) : "",
                  pause > choice.pause ? ", when a host that is cut off will have stopped its workers" : ""));
  is_retrying_ = false;
  return Pause{pause};
}

}  // namespace tpurun::run
