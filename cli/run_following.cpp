// The run loop while the job is detached: following the hosts' records to the end of the attempt.
#include <fmt/format.h>

#include <algorithm>

#include "base/interruption.h"
#include "cli/agent_image.h"
#include "cli/run_loop.h"
#include "launcher/protocol/leases.h"
#include "launcher/protocol/requests.h"

namespace tpurun {
namespace {

constexpr Duration kFollowPause = 200ms;

}  // namespace

std::optional<Verdict> RunLoop::judge(Follower::Sight sight, const Follower& follower, bool is_recent,
                                      bool is_overdue) const {
  using Sight = Follower::Sight;
  const Outcome outcome = follower.result().verdict.outcome;
  const bool is_lost = sight != Sight::ended || outcome == Outcome::host_lost;
  // What has become of the TPU since says nothing about a job that ended long ago.
  const bool asks_google =
      is_lost || (is_recent && outcome != Outcome::interrupted && outcome != Outcome::timed_out);
  const TpuFate fate =
      asks_google && !plan_.tpu.slices.empty() ? resolution_.fate_of(plan_.tpu, 0ms) : TpuFate{};
  if (fate.kind == "preempted" || fate.kind == "maintenance" || (is_lost && !fate.kind.empty()))
    return Verdict{fate.kind == "preempted" ? Outcome::preempted : Outcome::host_lost, exit_status::kHostLost,
                   Finding{.kind = fate.kind, .message = fate.message, .hint = fate.hint}};
  if (sight != Sight::vanished && (sight != Sight::chief_lost || !is_overdue)) return std::nullopt;
  const std::string& chief = plan_.hosts[0].name;
  const std::string why =
      sight == Sight::vanished
          ? "it has no trace of the run's end: it restarted, or tpurun was killed while it supervised"
          : follower.trouble();
  return Verdict{Outcome::host_lost, exit_status::kHostLost,
                 Finding{"host-lost", std::nullopt, chief, fmt::format("{} was lost: {}", chief, why),
                         "check the host, and run the job again"}};
}

std::optional<Summary> RunLoop::follow() {
  Follower follower(record_, embedded_agent());
  const Duration lease = leases_of(plan_).silence();
  bool has_seen_it_run = false;
  for (Time give_up = monotonic_now() + lease;;) {
    try {
      const Follower::Sight sight = follower.look(is_to_stop_ ? run_request::kStop : 0);
      if (sight == Follower::Sight::running) {
        give_up = monotonic_now() + lease;
        has_seen_it_run = true;
      } else if (const auto verdict = judge(sight, follower, has_seen_it_run, monotonic_now() > give_up);
                 verdict || sight == Follower::Sight::ended) {
        Summary summary = verdict ? record_.decide(*verdict, follower.result()) : follower.result();
        if (verdict)
          summary.unsafe_for =
              verdict->cause.value_or(Finding{}).kind == "host-lost" ? stopping_lease(plan_) : 0ms;
        if (!verdict) console_.on_verdict(summary.verdict);
        follower.finish(summary);
        return summary;
      } else if (monotonic_now() > give_up) {
        console_.error(
            fmt::format("no host of the run answers ({}: {}), so this machine may be cut off. The job may be "
                        "running on: try `tpurun attach {}` later",
                        plan_.hosts[0].name, follower.trouble(), record_.directory.id()));
        leave(exit_status::kHostLost);
      }
      pause_for(kFollowPause);
    } catch (const Interrupted&) {
      // To the tpurun that started the job Ctrl-C means stop, and to one that has attached it means leave.
      const int signal = take_stop_signal();
      const bool is_request = std::ranges::count(take_signals(), run_request::kStop) > 0;
      if (!is_request && (is_taken_up_ || is_to_stop_)) leave_on(signal);
      is_to_stop_ = true;
      if (record_.state.result) return record_.state.result;
    }
  }
}

void RunLoop::leave_on(int signal) {
  record_.say(fmt::format(
      "leaving the run as it is; `tpurun attach {0}` takes it up again, and `tpurun stop {0}` ends it",
      record_.directory.id()));
  save_detachment(record_.directory.path(), record_.state);
  leave(128 + signal);
}

}  // namespace tpurun
