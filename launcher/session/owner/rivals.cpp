#include "launcher/session/owner/rivals.h"

#include <algorithm>
#include <set>

#include "base/owner_lock.h"
#include "launcher/protocol/rivalry.h"
#include "launcher/record/journal.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

bool share_hosts(const Plan& a, const Plan& b) {
  const auto account = [](const Host& host) { return std::pair(host.name, host.login.username); };
  std::set<std::pair<std::string, std::string>> accounts;
  for (const Host& host : a.hosts) accounts.insert(account(host));
  // With a command as the transport, one name may stand for any machine.
  return a.transport.command == b.transport.command &&
         std::ranges::any_of(b.hosts, [&](const Host& host) { return accounts.contains(account(host)); });
}

bool share_work_folder(const Plan& a, const Plan& b) {
  return a.workdir.path == b.workdir.path && a.workdir.project == b.workdir.project && share_hosts(a, b);
}

/// The state of a run that has ended, and that tpurun is still trying to fetch from.
std::optional<RunState> load_unfetched(const std::string& run) {
  std::optional<RunState> state = load_debt(run);
  if (state && !state->owes_hook) return std::nullopt;
  if (!state) state = load_detachment(run);
  return state && state->result && state->was_held && load_state(run).value_or(RunState{}).awaits_fetch
             ? state
             : std::nullopt;
}

}  // namespace

std::string find_run_in_need(const Plan& plan, const std::string& run_id, bool counts_live) {
  for (const std::string& run : list_runs()) {
    if (run.ends_with("/" + run_id)) continue;
    std::optional<RunState> other = load_unfetched(run);
    const bool is_live = counts_live && (signal_owner(run + run_file::kOwner, 0) || load_detachment(run)) &&
                         !read_verdict(run);
    if (is_live) other = load_state(run);
    if (other && share_hosts(plan, other->plan)) return other->run.id;
  }
  return {};
}

std::optional<Finding> find_older_rival(const Plan& plan, const std::string& run_id) {
  const Strings patterns = claimed_patterns(plan.outputs, plan.checkpoints);
  if (patterns.empty()) return std::nullopt;
  bool is_older = false;
  for (const std::string& run : list_runs()) {
    const bool is_own = run.ends_with("/" + run_id);
    is_older = is_older || is_own;
    if (!is_older || is_own) continue;
    const std::optional<RunState> unfetched = load_unfetched(run);
    const bool is_live = !unfetched && signal_owner(run + run_file::kOwner, 0) && !read_verdict(run);
    const std::optional<RunState> other = is_live ? load_state(run) : unfetched;
    if (!other || !share_work_folder(plan, other->plan)) continue;
    for (const std::string& own : patterns) {
      if (std::ranges::none_of(claimed_patterns(other->plan.outputs, other->plan.checkpoints),
                               [&](const std::string& others) { return overlap(own, others); }))
        continue;
      const Refused refusal =
          (is_live ? refusal_for_live_run : refusal_for_unfetched_run)(other->run.id, own);
      return Finding{.kind = refusal.kind, .message = refusal.reason, .hint = refusal.hint};
    }
  }
  return std::nullopt;
}

}  // namespace tpurun
