// The controller while the job is detached: following the hosts' records to the end of the attempt.
#include <fmt/core.h>

#include "launcher/run/controller.h"

namespace tpurun::run {
namespace {

constexpr Duration kBetweenLooks = 200ms, kBetweenVainLooks = 1s;

Fault loss_of_chief(const std::string& chief, const Seen& seen) {
  const std::string why =
      seen.sight == Sight::vanished
          ? "it has no trace of the run's end: it restarted, or tpurun was killed while it supervised"
          : seen.trouble;
  return {Outcome::host_lost,
          {Problem::host_lost, std::nullopt, chief, fmt::format("{} was lost: {}", chief, why),
           "check the host, and run the job again"}};
}

Summary summary_without_chief(const Plan& plan, const Seen& seen, bool hosts_are_gone, Time origin) {
  Summary summary;
  if (seen.stint) {
    summary.launched_at = seen.stint->from - origin;
    summary.useful_until = seen.stint->until - origin;
    summary.has_saved = seen.stint->has_saved;
    summary.stepped_at = seen.stint->stepped - origin;
    summary.faulted_at = seen.stint->faulted - origin;
  }
  if (!hosts_are_gone) summary.unsafe_for = seen.has_parted ? parting_lease(plan) : stopping_lease(plan);
  if (seen.sight == Sight::chief_lost) summary.silent_hosts = summary.absent = {plan.hosts[0].name};
  return summary;
}

}  // namespace

Step Controller::on(const HandedOver& event) {
  Step following = begin_following();
  const bool leaves = place_ == Place::starter ? event.was_asked || plan_.detach
                                               : place_ == Place::command && event.was_asked;
  if (!leaves) return following;
  say(fmt::format("detached; `tpurun attach {}` gives its logs, its outputs and its exit status", run_id_));
  if (plan_.restart.most > 0 && !plan_.restarts_on_hosts())
    say(fmt::format(
        "with `{}`, a restart needs this machine to be up; `--via` gives that part to a steady one",
        plan_.sync.refresh ? "sync.refresh" : "hooks.before_attempt"));
  // Whoever started the job in the foreground takes 0 to mean that it has finished.
  return leave_detached(event.was_asked ? exit_status::kHostLost : 0);
}

Step Controller::begin_following() {
  state_.phase = Phase::detached;
  state_.is_detached = true;
  has_seen_it_run_ = false;
  unreachable_since_.reset();
  return Look{};
}

Step Controller::on(const Seen& event) {
  seen_ = event;
  if (event.was_stopped) state_.note(RunRequest::stop);
  if (event.has_moved_on) begin_patience();
  if (event.sight != Sight::unreachable) {
    state_.trouble.clear();
    failing_since_.reset();
  }
  // Only from the first look that fails, since this machine may have slept before it.
  if (event.sight != Sight::unreachable || event.has_moved_on) unreachable_since_.reset();
  if (event.sight == Sight::unreachable && !unreachable_since_) unreachable_since_ = now_;
  if (event.sight == Sight::running) {
    has_seen_it_run_ = true;
    return Look{kBetweenLooks};
  }
  // What has become of the hosts since says nothing about a job that ended long ago.
  const bool is_lost = !event.ending || event.ending->verdict.outcome() == Outcome::host_lost;
  const bool has_just_ended = event.ending && has_seen_it_run_ && Arbiter::needs_fate(event.ending->verdict);
  const bool can_ask = plan_.provider().may_take_hosts && place_ != Place::host;
  return can_ask && (is_lost || has_just_ended) ? AskFate{} : judge({});
}

Step Controller::on(const HostFate& event) { return judge(event); }

Step Controller::judge(const HostFate& fate) {
  const std::string& chief = plan_.hosts[0].name;
  const bool hosts_are_gone = fate.kind != Problem::none;
  if (seen_.ending && !hosts_are_gone) {
    state_.ending = seen_.ending;
    if (fate.is_unknown && !seen_.ending->verdict.cause()) warn(describe_unknown_fate(fate));
    notes_.emplace_back(Show{seen_.ending->verdict});
  } else if (seen_.ending) {
    Summary summary = seen_.ending->summary;
    summary.unsafe_for = 0ms;
    state_.ending = decide({.so_far = seen_.ending->verdict, .fate = fate}, std::move(summary));
  } else if (hosts_are_gone || seen_.sight != Sight::unreachable) {
    // A host that is told to stop gives up a silent chief at once, which does not show that the chief is
    // lost.
    const Fault loss = loss_of_chief(chief, seen_);
    Fault fault = state_.stop && seen_.sight == Sight::chief_lost ? interruption() : loss;
    if (fault.outcome != loss.outcome)
      fault.cause.notes = {chief + " does not answer, and stops its workers by itself"};
    state_.ending = decide({.faults = {fault}, .fate = fate},
                           summary_without_chief(plan_, seen_, hosts_are_gone, state_.origin));
  } else {
    // By then the other hosts have given up a chief that is really lost.
    const Leases leases = leases_of(plan_);
    if (now_ <= unreachable_since_.value_or(now_) + leases.silence() + leases.slack())
      return Look{kBetweenVainLooks};
    // That a host cannot be reached is no verdict.
    return wait_out(fmt::format(
        "the chief does not answer ({}: {}), or this machine may be cut off. The job may be running on; {}",
        chief, seen_.trouble,
        state_.stop ? "it is stopped as soon as its hosts answer"
                    : "try `tpurun attach " + run_id_ + "` later"));
  }
  state_.phase = Phase::fetching;
  return KeepEnding{own_ending()};
}

}  // namespace tpurun::run
