#include "launcher/session/owner/rivals.h"

#include <set>

#include "launcher/protocol/preparation.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

bool share_hosts(const Plan& a, const Plan& b) {
  const auto account = [](const Host& host) { return std::pair(host.name, host.login.username); };
  std::set<std::pair<std::string, std::string>> accounts;
  for (const Host& host : a.hosts) accounts.insert(account(host));
  // With a command as the transport, one name may stand for any machine.
  return a.transport.command == b.transport.command && a.transport.pods.group == b.transport.pods.group &&
         a.transport.job == b.transport.job &&
         any_of(b.hosts, [&](const Host& host) { return accounts.contains(account(host)); });
}

bool share_work_folder(const Plan& a, const Plan& b) {
  return a.workdir.path == b.workdir.path && a.workdir.project == b.workdir.project && share_hosts(a, b);
}

/// Whether it has ended, and tpurun is still trying to fetch from it.
bool is_unfetched(const Journal& journal) {
  return journal.state.phase == run::Phase::fetching && journal.state.was_held && journal.awaits_fetch;
}

/// A run without an owner may have ended unseen.
bool may_have_only_copies(const Journal& journal, const std::string& directory) {
  const run::State& state = journal.state;
  return journal.awaits_fetch && run::has_work(state, RunRequest::attach) &&
         (state.phase == run::Phase::fetching || (!state.verdict && !has_owner(directory)));
}

/// `since` counts from the beginning of `own`.
bool has_used_hosts(const Journal& later, const Journal& own, Time since) {
  const run::State& state = later.state;
  // Until its hook has made the hosts, only the hook tells which they are.
  const bool is_alike = later.plan.hosts.empty() || own.plan.hosts.empty()
                            ? later.plan.hooks.after == own.plan.hooks.after
                            : share_hosts(later.plan, own.plan);
  if (!is_alike || !state.has_had_turn) return false;
  if (!state.verdict) return true;
  const Time ended =
      std::chrono::seconds(later.run.started - own.run.started + 1) + state.origin + state.verdict->at();
  return ended >= since && (state.verdict->outcome() != Outcome::not_started || later.earlier_attempts() > 0);
}

Time end_of(const run::State& state) {
  return state.origin + (state.ending ? state.ending->verdict.at() : 0ms);
}

}  // namespace

run::HostsChecked check_hosts(const Journal& own, const run::CheckHosts& wish) {
  run::HostsChecked found;
  bool is_later = true;
  for (const std::string& run : list_runs()) {
    const bool is_own = run.ends_with("/" + own.run.id);
    is_later = is_later && !is_own;
    const std::optional<Journal> other = is_own                   ? std::nullopt
                                         : is_later && wish.since ? load_journal(run)
                                                                  : load_unsettled_journal(run);
    if (!other) continue;
    const bool is_live = !other->state.verdict && (has_owner(run) || other->state.may_be_on_hosts());
    if (is_later && wish.since && !found.is_later_live && has_used_hosts(*other, own, *wish.since) &&
        (is_live || found.later_run.empty()))
      found = {found.needed_by, other->run.id, is_live};
    if ((may_have_only_copies(*other, run) || (wish.counts_live && is_live)) &&
        share_hosts(own.plan, other->plan))
      found.needed_by = other->run.id;
  }
  return found;
}

void note_as_later_run(const Journal& removed, const Strings& unsettled_runs) {
  for (const std::string& run : unsettled_runs) {
    std::optional<Journal> other = load_unsettled_journal(run);
    if (!other || !other->state.owes_hook || other->run.started > removed.run.started ||
        !has_used_hosts(removed, *other, end_of(other->state)))
      continue;
    if (const Ownership ownership(run); ownership) {
      Journal journal = load_journal(run);
      journal.state.later_run = removed.run.id;
      JournalWriter(run).commit(journal);
    }
  }
}

std::optional<Finding> find_older_rival(const Plan& plan, const std::string& run_id) {
  const Strings patterns = claimed_patterns(plan.outputs, plan.checkpoints);
  if (patterns.empty()) return std::nullopt;
  bool is_older = false;
  for (const std::string& run : list_runs()) {
    const std::optional<Journal> other = is_older ? load_unsettled_journal(run) : std::nullopt;
    is_older = is_older || run.ends_with("/" + run_id);
    if (!other || !share_work_folder(plan, other->plan)) continue;
    const bool is_live = !is_unfetched(*other);
    if (is_live && (other->state.verdict || !has_owner(run))) continue;
    for (const std::string& own : patterns) {
      if (none_of(claimed_patterns(other->plan.outputs, other->plan.checkpoints),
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
