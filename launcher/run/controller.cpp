#include "launcher/run/controller.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "launcher/supervisor/endings.h"

namespace tpurun::run {
namespace {

constexpr Duration kFirstRetryPause = 500ms, kLongestRetryPause = 15s;

Finding describe_hook(const char* name, const HookEnded& hook, const Plan& plan) {
  Finding finding{.kind = Problem::hook, .evidence = hook.last_lines};
  std::string how = fmt::format("failed with status {}", hook.code);
  if (hook.how == HookEnded::How::fell_silent) {
    finding.kind = Problem::stall;
    how = fmt::format("printed nothing for {} (`timeouts.stall`)",
                      format_duration(plan.timeouts.stall.value_or(kNever)));
  }
  if (hook.how == HookEnded::How::ran_over)
    how = fmt::format("still ran after {} (`finish.limit`)", format_duration(plan.finish.limit));
  finding.message = fmt::format("`hooks.{}` {}", name, how);
  return finding;
}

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

}  // namespace

Controller::Controller(const Plan& plan, std::string run_id, Purpose purpose, History history)
    : plan_(plan),
      run_id_(std::move(run_id)),
      purpose_(purpose),
      history_(std::move(history)),
      is_to_stop_(purpose == Purpose::stop) {}

Move Controller::start(Time now) {
  now_ = now;
  return make_move(begin_attempt());
}

Move Controller::take_up(Time origin, std::optional<Ending> kept, Time now) {
  now_ = now;
  origin_ = origin;
  begin_patience();
  if (!kept) return make_move(begin_following());
  is_kept_ = true;
  resume_silences();
  if (history_.was_held) kept->summary.silent_hosts.clear();
  notes_.emplace_back(Show{kept->verdict});
  return make_move(end_or_retry(std::move(*kept)));
}

Move Controller::resume(const Event& event, Time now) {
  now_ = now;
  return make_move(std::visit([this](const auto& alternative) { return on(alternative); }, event));
}

const Ending& Controller::ending() const {
  if (!ending_) throw std::logic_error("the attempt has not ended");
  return *ending_;
}

Ending Controller::decide(const Case& facts, Summary summary) {
  const Verdict verdict = Arbiter::settle(facts, now_ - origin_);
  notes_.emplace_back(Decided{verdict});
  return {verdict, std::move(summary)};
}

Step Controller::on(const Resumed& /*event*/) {
  if (stage_ == Stage::restart_pause) return begin_attempt();
  if (stage_ == Stage::retry_pause) return launch();
  return stage_ == Stage::keeping ? end_or_retry(ending()) : look();
}

Step Controller::begin_attempt() {
  origin_ = now_;
  stage_ = Stage::before_hook;
  if (plan_.hooks.before_attempt.empty()) return on(HookEnded{});
  RunHook hook{.limit = plan_.timeouts.job ? *plan_.timeouts.job - history_.spent() : kNever};
  if (!history_.verdicts.empty()) hook.outcome = history_.verdicts.back().outcome();
  return hook;
}

Step Controller::on(const HookEnded& event) {
  const bool has_succeeded = event.how == HookEnded::How::exited && event.code == 0;
  if (stage_ == Stage::after_hook) {
    if (has_succeeded) return leave_with_report();
    warn(describe_hook("after", event, plan_));
    notes_.emplace_back(WriteReport{ending()});
    return leave_with_report();
  }
  if (!has_succeeded) return fetch(decide({.faults = {fault_of_before_hook(event, plan_)}}));
  history_.hook_time += now_ - origin_;
  notes_.emplace_back(history_);
  begin_patience();
  return launch();
}

void Controller::begin_patience() {
  give_up_at_ = now_ + (history_.verdicts.empty() ? 0ms : plan_.restart.wait);
  retry_pause_ = kFirstRetryPause;
  reseatings_ = 0;
}

Step Controller::launch() {
  origin_ = now_;
  stage_ = Stage::attempt;
  return Attempt{!plan_.hooks.before_attempt.empty() || !history_.verdicts.empty(), history_.spent(),
                 history_.roster};
}

Step Controller::on(const AttemptEnded& event) {
  is_to_stop_ = is_to_stop_ || event.was_signalled;
  return end_or_retry(event.ending);
}

Step Controller::on(const AttemptBroke& event) {
  return end_or_retry(
      decide({.faults = {{event.had_started ? Outcome::failed : Outcome::not_started, event.cause}}}));
}

bool Controller::would_seat_others(const Roster& roster) const {
  const auto is_unwanted = [&](const Host& host) {
    return std::ranges::count(roster.absent, host.name) + std::ranges::count(roster.shunned, host.name) > 0;
  };
  const bool has_other_way =
      !std::ranges::all_of(plan_.spares, is_unwanted) || (plan_.min_hosts > 0 && !roster.absent.empty());
  return has_other_way && std::ranges::any_of(plan_.hosts, is_unwanted);
}

Step Controller::end_or_retry(Ending ending) {
  if (!may_mend_by_waiting(ending.verdict)) return fetch(std::move(ending));
  if (is_to_stop_ && now_ >= give_up_at_) return fetch(std::move(ending));
  if (is_to_stop_) return fetch(decide({.faults = {interruption_by(SIGTERM, true)}}, ending.summary));
  const Roster roster = roster_after(plan_, history_.roster, ending, nullptr);
  const bool has_others = would_seat_others(roster) && has_enough_hosts(plan_, roster) &&
                          reseatings_++ < plan_.hosts.size() + plan_.spares.size();
  if (!has_others && now_ >= give_up_at_) return fetch(std::move(ending));
  if (!roster.absent.empty()) history_.roster = roster;
  if (std::exchange(is_kept_, false)) notes_.emplace_back(ForgetDetachment{});
  if (has_others) warn(ending.verdict.cause().value_or(Finding{}));
  if (has_others) return launch();
  // Whoever attaches to a detached run only sees the verdicts of whole attempts.
  if (plan_.detach) say(ending.verdict.cause().value_or(Finding{}).message);
  say(fmt::format("waiting for the hosts to come back, for another {} (`restart.wait`)",
                  format_duration(give_up_at_ - now_)));
  stage_ = Stage::retry_pause;
  return Pause{std::exchange(retry_pause_, std::min(retry_pause_ * 2, kLongestRetryPause))};
}

Controller::NextAttempt Controller::plan_restart() const {
  History next = history_;
  next.roster =
      roster_after(plan_, next.roster, ending(), next.verdicts.empty() ? nullptr : &next.verdicts.back());
  next.verdicts.push_back(ending().verdict);
  next.stints.push_back(stint_of(ending(), origin_));
  const RestartChoice choice = is_to_stop_ || is_settling_
                                   ? RestartChoice{}
                                   : choose_restart(plan_.restart, next, would_seat_others(next.roster));
  if (choice.steps_back) next.step_back = next.verdicts.size();
  return {std::move(next), choice};
}

Step Controller::restart_or_conclude() {
  auto [next, choice] = plan_restart();
  if (!choice.reason.empty()) say("no restart: " + choice.reason);
  if (!choice.restarts) return conclude();

  is_kept_ = false;
  history_ = std::move(next);
  notes_.insert(notes_.end(), {ForgetDetachment{}, CloseAttempt{ending()}, history_,
                               Notify{Notify::Of::restart, {}, ending().verdict}});
  const Duration pause = std::max(choice.pause, safe_at_ - now_);
  say(fmt::format("restart {} of {}{}{}", history_.verdicts.size(), plan_.restart.most,
                  pause > 0ms ? " in " + format_duration(pause) : "",
                  pause > choice.pause ? ", when a host that is cut off will have stopped its workers" : ""));
  stage_ = Stage::restart_pause;
  return Pause{pause};
}

Step Controller::conclude() {
  notes_.insert(notes_.end(),
                {WriteReport{ending()}, ForgetDetachment{}, Notify{Notify::Of::end, {}, ending().verdict}});
  if (plan_.hooks.after.empty() || purpose_ == Purpose::voter) return leave_with_report();
  // It must still run when the job has used up `timeouts.job`, since it may be what deletes the pod.
  stage_ = Stage::after_hook;
  return RunHook{true, plan_.finish.limit, ending().verdict.outcome()};
}

Leave Controller::leave_with_report() {
  if (purpose_ == Purpose::fetch) return {is_owed_ ? exit_status::kFailed : 0, ending_};
  return {purpose_ == Purpose::stop ? 0 : ending().verdict.exit_code(), ending_};
}

Step Controller::on(const Interruption& event) {
  if (event.lets_go) return Leave{.exit_code = exit_status::kHostLost, .has_detached = true};
  if (stage_ == Stage::following || stage_ == Stage::keeping) return interrupt_following(event);
  if (stage_ == Stage::fetching) return interrupt_fetch(event);
  is_to_stop_ = true;
  if (stage_ != Stage::after_hook)
    return fetch(decide({.faults = {interruption_by(event.signal, event.is_request)}}));
  warn({.kind = Problem::hook, .message = "`hooks.after` was interrupted"});
  notes_.emplace_back(WriteReport{ending()});
  return leave_with_report();
}

}  // namespace tpurun::run
