// The controller while the job is detached: following the hosts' records to the end of the attempt.
#include <fmt/core.h>

#include "launcher/protocol/leases.h"
#include "launcher/run/controller.h"

namespace tpurun::run {
namespace {

constexpr Duration kBetweenLooks = 200ms;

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
  }
  if (!hosts_are_gone) summary.unsafe_for = seen.has_parted ? parting_lease(plan) : stopping_lease(plan);
  if (seen.sight == Sight::chief_lost) summary.absent = {plan.hosts[0].name};
  return summary;
}

}  // namespace

Step Controller::on(const HandedOver& event) {
  if (!event.was_asked && (!plan_.detach || purpose_ != Purpose::start)) return begin_following();
  say(fmt::format("detached; `tpurun attach {}` gives its logs, its outputs and its exit status", run_id_));
  // Whoever started the job in the foreground takes 0 to mean that it has finished.
  return Leave{.exit_code = event.was_asked ? exit_status::kHostLost : 0, .has_detached = true};
}

Step Controller::begin_following() {
  has_seen_it_run_ = false;
  unreachable_since_.reset();
  return look();
}

Step Controller::look() {
  stage_ = Stage::following;
  return Look{is_to_stop_};
}

Step Controller::on(const Seen& event) {
  seen_ = event;
  is_to_stop_ = is_to_stop_ || event.was_stopped;
  if (event.history) {
    history_ = *event.history;
    origin_ = event.origin;
    unreachable_since_.reset();
    begin_patience();
  }
  // Only from the first look that fails, since this machine may have slept before it.
  unreachable_since_ =
      event.sight == Sight::unreachable ? std::optional(unreachable_since_.value_or(now_)) : std::nullopt;
  if (event.sight == Sight::running) {
    has_seen_it_run_ = true;
    return Pause{kBetweenLooks, true};
  }
  // What has become of the TPU since says nothing about a job that ended long ago.
  const bool is_lost = !event.ending || event.ending->verdict.outcome() == Outcome::host_lost;
  const bool has_just_ended = event.ending && has_seen_it_run_ && Arbiter::needs_fate(event.ending->verdict);
  if (plan_.tpu.is_on_google() && (is_lost || has_just_ended)) return AskFate{};
  return on(HostFate{});
}

Step Controller::on(const HostFate& event) {
  // By then the other hosts have given up a chief that is really lost.
  const Leases leases = leases_of(plan_);
  const bool is_overdue = now_ > unreachable_since_.value_or(kNever) + leases.silence() + leases.slack();
  const bool hosts_are_gone = event.kind != Problem::none;
  const bool chief_is_gone = seen_.sight == Sight::vanished || seen_.sight == Sight::chief_lost;
  if (seen_.ending && !hosts_are_gone) {
    ending_ = seen_.ending;
    if (event.is_unknown && !seen_.ending->verdict.cause()) warn(describe_unknown_fate(event));
    notes_.emplace_back(Show{seen_.ending->verdict});
  } else if (seen_.ending) {
    Summary summary = seen_.ending->summary;
    summary.unsafe_for = 0ms;
    ending_ = decide({.so_far = seen_.ending->verdict, .fate = event}, std::move(summary));
  } else if (hosts_are_gone || chief_is_gone) {
    ending_ = decide({.faults = {loss_of_chief(plan_.hosts[0].name, seen_)}, .fate = event},
                     summary_without_chief(plan_, seen_, hosts_are_gone, origin_));
  } else if (is_overdue) {
    return leave_for_later(fmt::format(
        "the chief does not answer ({}: {}), or this machine may be cut off. The job may be running on",
        plan_.hosts[0].name, seen_.trouble));
  } else {
    return Pause{kBetweenLooks, true};
  }
  stage_ = Stage::keeping;
  is_kept_ = true;
  return KeepEnding{ending()};
}

/// To the tpurun that started the job Ctrl-C means stop, and to one that has attached it means leave.
Step Controller::interrupt_following(const Interruption& event) {
  if (!event.is_request && (purpose_ != Purpose::start || is_to_stop_)) return leave_as_it_is(event.signal);
  is_to_stop_ = true;
  return stage_ == Stage::keeping ? fetch(ending()) : look();
}

/// That a host cannot be reached is no verdict.
Step Controller::leave_for_later(const std::string& trouble) {
  return Leave{.exit_code = exit_status::kHostLost,
               .error = fmt::format("{}; try `tpurun attach {}` later", trouble, run_id_)};
}

Step Controller::leave_as_it_is(int signal) {
  say(fmt::format(
      "leaving the run as it is; `tpurun attach {0}` takes it up again, and `tpurun stop {0}` ends it",
      run_id_));
  return Leave{.exit_code = 128 + signal};
}

}  // namespace tpurun::run
