#include "launcher/supervisor/restart.h"

#include <algorithm>
#include <set>

namespace tpurun {
namespace {

constexpr Duration kQuick = 30s, kFirstPause = 1s, kLongestPause = 60s;

bool is_same_quick_error(const Verdict& a, const Verdict& b) {
  if (a.outcome != b.outcome || a.exit_code != b.exit_code || a.at > kQuick || b.at > kQuick || !a.cause ||
      !b.cause)
    return false;
  // Whichever rank happened to be first.
  const auto error = [](const Finding& cause) {
    return cause.message.substr(
        std::min(cause.message.find(cause.host) + cause.host.size(), cause.message.size()));
  };
  return error(*a.cause) == error(*b.cause) && a.cause->evidence == b.cause->evidence;
}

}  // namespace

RestartChoice choose_restart(const Restart& policy, const std::vector<Verdict>& attempts) {
  const Verdict& last = attempts.back();
  const bool is_listed = std::ranges::count(policy.exit_codes, last.exit_code) > 0;
  const bool failed = last.outcome == Outcome::failed;
  // A hook that creates a pod again often fails for want of capacity.
  const bool hook_failed_again = attempts.size() > 1 && last.cause && last.cause->kind == "hook";
  const bool wanted = (failed && (policy.exit_codes.empty() ? policy.after_failure : is_listed)) ||
                      hook_failed_again || (last.outcome == Outcome::stalled && policy.after_stall) ||
                      (last.outcome == Outcome::host_lost && policy.after_host_lost) ||
                      (last.outcome == Outcome::preempted && policy.after_preemption);
  if (!wanted || policy.most == 0) return {};
  if (std::ssize(attempts) > policy.most)
    return {.reason = "all " + counted(attempts.size(), "attempt") + " are used up (`restart.max`)"};
  if (failed && !is_listed && attempts.size() > 1 && is_same_quick_error(last, attempts[attempts.size() - 2]))
    return {.reason =
                "it has failed quickly in the same way twice; to go on regardless, list the status under "
                "`restart.exit_codes`"};
  return {true, attempts.size() == 1
                    ? 0ms
                    : std::min(kFirstPause * (int64_t{1} << std::min<size_t>(attempts.size() - 2, 10)),
                               kLongestPause)};
}

bool may_mend_by_waiting(const Verdict& refusal) {
  static const std::set<std::string> kKinds{
      "unknown-host",  "refused",       "unreachable", "connect-timeout", "dropped",       "host-lost",
      "agent-gone",    "key-rejected",  "ssh",         "transport",       "tpu-not-found", "tpu-not-ready",
      "tpu-unhealthy", "tpu-preempted", "tpu-stopped", "api-unreachable", "api-error"};
  return refusal.outcome == Outcome::not_started && refusal.cause && kKinds.contains(refusal.cause->kind);
}

}  // namespace tpurun
