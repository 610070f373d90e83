#include "launcher/run/restart.h"

#include <array>

namespace tpurun {
namespace {

constexpr Duration kQuick = 30s, kFirstPause = 1s, kLongestPause = 60s;

bool is_same_quick_error(const Verdict& a, const Verdict& b) {
  const std::optional<Finding>& first = a.cause();
  const std::optional<Finding>& second = b.cause();
  if (!first || !second || a.exit_code() != b.exit_code() || std::max(a.at(), b.at()) > kQuick) return false;
  // It does not matter which rank happened to be first.
  const auto error = [](const Finding& cause) { return cause.deed.empty() ? cause.message : cause.deed; };
  return first->kind == second->kind && error(*first) == error(*second) &&
         first->evidence == second->evidence;
}

bool is_wanted(const Restart& policy, const Verdict& last, bool is_first) {
  switch (last.outcome()) {
    case Outcome::failed:
      // Training again would not mend this machine's disk, nor make the hosts share one.
      if (last.kind() == Problem::output_unfetched || last.kind() == Problem::checkpoint) return false;
      if (last.kind() == Problem::hardware && policy.after_host_lost) return true;
      return policy.exit_codes.empty() ? policy.after_failure : has(policy.exit_codes, last.exit_code());
    case Outcome::stalled:
      return policy.after_stall;
    case Outcome::host_lost:
      return policy.after_host_lost;
    case Outcome::preempted:
      return policy.after_preemption;
    default:
      // A hook that creates a pod again often fails for want of capacity.
      return !is_first && last.kind() == Problem::hook;
  }
}

/// How many attempts in a row have made no checkpoint, and have hardly trained.
size_t count_fruitless(const run::History& history) {
  const auto is_fruitful = [](const run::Stint& stint) {
    return stint.has_saved || stint.until - stint.from > kQuick;
  };
  const auto last = std::find_if(history.stints.rbegin(), history.stints.rend(), is_fruitful);
  return last == history.stints.rend() ? history.verdicts.size()
                                       : static_cast<size_t>(last - history.stints.rbegin());
}

}  // namespace

RestartChoice choose_restart(const Restart& policy, const run::History& history, bool has_new_host) {
  const std::vector<Verdict>& attempts = history.verdicts;
  const Verdict& last = attempts.back();
  const size_t count = attempts.size();
  if (policy.most == 0 || !is_wanted(policy, last, count == 1)) return {};
  if (std::ssize(attempts) > policy.most)
    return {.reason = "all " + counted(count, "attempt") + " are used up (`restart.max`)"};
  const size_t fruitless = count_fruitless(history);
  if (fruitless < 2 || has_new_host) return {true};
  const bool has_failed = last.outcome() == Outcome::failed && policy.exit_codes.empty();
  if (has_failed && history.step_back == count - 1)
    return {.reason = "it has failed with the checkpoint before too"};
  const bool is_hopeless = has_failed && is_same_quick_error(last, attempts[count - 2]);
  // Whether a save is whole only shows for certain when the job resumes from it.
  if (is_hopeless && !history.step_back && !history.stints.empty() && history.stints.back().can_step_back)
    return {.restarts = true, .steps_back = true};
  if (is_hopeless)
    return {.reason =
                "it has failed quickly in the same way twice; to go on regardless, list the status under "
                "`restart.exit_codes`"};
  return {true, std::min(kFirstPause * (int64_t{1} << std::min<size_t>(fruitless - 2, 10)), kLongestPause)};
}

bool may_mend_by_waiting(const Verdict& refusal) {
  using enum Problem;
  constexpr std::array kPassing{unknown_host,  refused,         unreachable,       connect_timeout,
                                dropped,       host_lost,       agent_gone,        key_rejected,
                                ssh,           transport,       tpu_not_found,     tpu_not_ready,
                                tpu_unhealthy, tpu_preempted,   tpu_stopped,       api_unreachable,
                                api_error,     checkpoint_lost, bucket_unreachable};
  return refusal.outcome() == Outcome::not_started && has(kPassing, refusal.kind());
}

}  // namespace tpurun
