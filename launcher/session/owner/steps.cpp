// How the owner takes each of the controller's steps.
#include <fmt/core.h>

#include "base/interruption.h"
#include "base/owner_lock.h"
#include "launcher/protocol/preparation.h"
#include "launcher/session/fetch/buckets.h"
#include "launcher/session/fetch/fetching.h"
#include "launcher/session/owner/owner.h"
#include "launcher/session/owner/rivals.h"
#include "launcher/session/supply/supplying.h"

namespace tpurun {
namespace {

run::AttemptBroke give_up_queueing(Duration timeout, bool is_restart) {
  return {{.kind = Problem::queue_timeout,
           .message = "the hosts were still not free after " + format_duration(timeout),
           .hint = is_restart ? "raise `restart.wait`" : "raise `queue.wait`"}};
}

}  // namespace

run::Event Owner::take(const run::Pause& step) {
  pause_for(step.length);
  return run::Resumed{};
}

run::Event Owner::take(const run::Rest& step) {
  release_hosts();
  {
    // One who has asked during the last try gets another, since only what holds now may end their wait.
    const Fleet::Turn turn(fleet_);
    for (auto request = RunRequest::attach; request <= RunRequest::abandon;
         request = RunRequest(static_cast<int>(request) + 1)) {
      if (!pending_.contains(request)) record_.directory.ownership.answer(request, state_.trouble);
    }
  }
  return take(run::Pause{step.length});
}

const std::string& Owner::queue_place(const Plan& plan) {
  if (journal_.queue_place.empty()) journal_.queue_place = new_place(plan, record_.directory.id());
  if (!queue_place_ && state_.phase == run::Phase::queued) queue_place_ = hold_file(journal_.queue_place);
  if (!record_.commit() && plan_.detach) throw_errno("cannot queue the run in " + record_.directory.path());
  return journal_.queue_place;
}

run::Event Owner::take(const run::Enqueue& /*step*/) {
  code_.settle(plan_);
  queue_place(plan_);
  return run::Resumed{};
}

run::Event Owner::take(const run::AwaitTurn& /*step*/) {
  hook_turn_ = await_turn(queue_place(plan_), monotonic_now() + plan_.queue.wait);
  return hook_turn_ ? run::Event(run::Resumed{}) : give_up_queueing(plan_.queue.wait, false);
}

run::Event Owner::take(const run::RunHook& step) {
  // The hook may replace or delete the hosts.
  here_.finish_and_warn();
  dismiss_agents();
  if (!step.is_after) code_.note_before_hook(provider_.draft().plan);
  const size_t attempt = journal_.earlier_attempts();
  Strings variables{fmt::format("TPURUN_ATTEMPT={}", attempt), "TPURUN_OUTCOME=", "TPURUN_REPORT="};
  if (step.outcome) {
    variables[1] += outcome_name(*step.outcome);
    variables[2] +=
        step.is_after ? record_.directory.path() + run_file::kReport : record_.attempt_report(attempt - 1);
  }
  return run_hook(step.is_after ? plan_.hooks.after : plan_.hooks.before_attempt, variables, step.limit,
                  plan_, record_);
}

run::Event Owner::take(const run::Acquire& step) try {
  pause_for(0ms);
  // Before the hosts are looked for, which may take an hour.
  code_.settle(provider_.draft().plan);
  record_.commit();
  auto acquired = provider_.acquire(
      fleet_, step, [this](const Plan& plan) { return queue_place(plan); }, record_.sayer());
  if (!acquired) return give_up_queueing(step.timeout, step.timeout != plan_.queue.wait);
  listed_ = std::move(acquired->plan);
  const bool has_queued = listed_.queue.is_on || exists(record_.directory.path() + run_file::kWait);
  if (has_queued && journal_.earlier_attempts() == 0) journal_.run.queued = record_.now();
  return run::Acquired{acquired->taken};
} catch (const TpuError& error) {
  return run::AttemptBroke{{.kind = error.kind, .message = error.what(), .hint = error.hint}};
} catch (const std::system_error& error) {
  return run::AttemptBroke{cause_of(error)};
}

void Owner::adopt_plan() {
  plan_ = std::move(listed_);
  if (plan_.queue.hosts > 0) run::keep_hosts(plan_, state_.hosts_taken);
  if (plan_.hosts.empty())
    throw std::system_error(ENXIO, std::generic_category(),
                            "the hosts that the run has queued for are no longer listed");
  place_folders();
  replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
  code_.describe(plan_);
  const run::History& history = state_.history;
  plan_.attempt = static_cast<int>(history.verdicts.size());
  history.inform(plan_);
  if (plan_.has_checkpoints()) plan_.inputs = inputs_of(plan_, code_.tree());
  if (!plan_.outputs.empty() || plan_.has_checkpoints()) plan_.settled_runs = list_settled_runs();
  plan_.peer_key = new_run_key();
  listed_ = plan_.has_voters() ? plan_ : Plan{};
  plan_ = run::seat_hosts(std::move(plan_), history.roster);
  for (const std::string& change : run::describe_changes(history.roster.seats, run::seats_of(plan_)))
    record_.say(change);
  note_hosts(journal_.run, plan_);
  journal_.awaits_fetch = any_of(plan_.outputs, &DeclaredOutput::fetch);
  journal_.plan = plan_;
  record_.commit();
}

std::optional<Finding> Owner::supply() {
  if (plan_.data.empty() && buckets_of(plan_).empty()) return std::nullopt;
  Couriers couriers(fleet_, plan_, record_.directory.id(), lender_);
  std::optional<Finding> trouble = supply_hosts(couriers, plan_, journal_.run.data, record_.sayer());
  if (!trouble && none_of(plan_.data, [](const DataSet& set) { return set.hash == 0; })) {
    journal_.run.data = plan_.data;
    for (const DataSet& repeated : std::exchange(journal_.repeated_data, {})) {
      const DataSet* set = find_by(plan_.data, repeated.to, &DataSet::to);
      if (set != nullptr && set->from == repeated.from && set->hash != repeated.hash)
        record_.say(Notice::warning(Problem::data,
                                    set->from + " has changed since the run that this one repeats",
                                    "this run has it as it is today"));
    }
  }
  for (const DataSet& set : plan_.has_checkpoints() ? plan_.data : std::vector<DataSet>{})
    plan_.inputs.push_back({set.to + "/", set.hash});
  listed_.data = plan_.data;
  listed_.inputs = plan_.inputs;
  journal_.loans = lender_.loans();
  return trouble;
}

run::Event Owner::take(const run::Attempt& /*step*/) {
  bool has_launched = false;
  try {
    adopt_plan();
    if (const auto rival = find_older_rival(plan_, record_.directory.id())) return run::AttemptBroke{*rival};
    if (const auto trouble = supply()) return run::AttemptBroke{*trouble};
    if (const auto trouble = here_.offer(plan_)) return run::AttemptBroke{*trouble};
    const Fleet::Turn turn(fleet_);
    pause_for(0ms);
    record_.begin_attempt();
    AttemptDriver driver(plan_, listed_, record_, code_.tree(), fleet_, provider_);
    driver_ = &driver;
    const AtScopeEnd forget_driver([&] { has_launched = std::exchange(driver_, nullptr)->has_launched(); });
    pending_.erase(RunRequest::detach);
    std::optional<Ending> ending = driver.run();
    if (!ending) return run::HandedOver{driver.was_asked_to_detach()};
    return run::AttemptEnded{*std::move(ending), take_stop_signal()};
  } catch (const std::system_error& error) {
    return run::AttemptBroke{cause_of(error), has_launched};
  }
}

Follower& Owner::follower() {
  const auto invite = [this](const Host& host, const RejoinVoters& order) {
    return this->invite(host, order);
  };
  return follower_
             ? *follower_
             : follower_.emplace(fleet_, record_, plan_.restarts_on_hosts() ? invite : Follower::Invite());
}

/// Its code may not have outlasted the reboot, so it is synced first.
std::optional<bool> Owner::invite(const Host& host, const RejoinVoters& order) {
  Plan plan = plan_;
  plan.hosts = {host};
  plan.spares.clear();
  // An agent that becomes a voter leaves its link, so it cannot be one that serves the follower or the queue.
  Fleet fleet(agents_);
  HostGroup group(fleet, plan, {.to_workplace = true});
  try {
    if (group.reached(0) && (!plan.data.empty() || !buckets_of(plan).empty())) {
      plan.attempt = 1;  // It is not the start, where an outage would stop the run.
      Couriers couriers(fleet, plan, record_.directory.id(), lender_);
      if (const auto trouble = supply_hosts(couriers, plan, journal_.run.data, record_.sayer()))
        throw std::runtime_error(trouble->message);
      journal_.loans = lender_.loans();
    }
    push_tree(fleet, group, plan, code_.is_frozen(plan_) ? code_.tree() : nullptr, record_.directory.id(),
              [](const Notice&) {});
    if (group.ask<Gone>([&](size_t) { return order; }, plan.timeouts.host)[0]) return true;
  } catch (const std::runtime_error& error) {
    record_.say(fmt::format("{} cannot join the run again: {}", host.name, error.what()));
  }
  return group.reached(0) ? std::optional(false) : std::nullopt;
}

run::Event Owner::take(const run::Look& step) {
  pause_for(step.after);
  run::Seen seen = follower().look();
  plan_.hosts = journal_.plan.hosts;
  plan_.spares = journal_.plan.spares;
  if (seen.sight != run::Sight::running) follow_folder();
  return seen;
}

run::Event Owner::take(const AskFate& step) { return provider_.prepare_fate(plan_)(step.persistence); }

run::Event Owner::take(const run::KeepEnding& /*step*/) {
  follower().finish();
  follower_.reset();
  return run::Resumed{};
}

/// Before they are fetched, so that `tpurun fetch` can go on if this tpurun does not get to the end.
void Owner::note_outputs(const HostFiles& files) {
  if (files.empty()) return;
  append(journal_.earlier_outputs, std::exchange(journal_.outputs, files));
  std::set<std::pair<std::string, std::string>> written;
  for (const auto& [host, file] : files) written.emplace(host, file.name);
  std::erase_if(journal_.earlier_outputs,
                [&](const HostFile& each) { return written.contains({each.host, each.file.name}); });
  record_.commit();
}

/// `hooks.after` may delete the hosts, so for it the copies for `checkpoints.here` and `to` count as outputs.
void Owner::bring_last_checkpoint(const run::Fetch& step, run::Fetched& fetched) {
  if (!step.is_last || !step.has_checkpoint) return;
  plan_.attempt = static_cast<int>(journal_.earlier_attempts());
  HereCopy::Result result =
      step.owes_upload ? upload_newest(plan_, record_.directory.id(), step.silent_hosts, agents_, lender_)
                       : HereCopy::Result{};
  if (!result.trouble.empty())
    result.trouble.insert(0, "the newest checkpoint may not be in " + plan_.checkpoints.to + ": ");
  if (plan_.hooks.after.empty()) {
    if (!result.trouble.empty())
      record_.say(Notice::warning(Problem::checkpoint_unsafe, result.trouble,
                                  "the next run on the same hosts uploads it"));
    return;
  }
  if (result.trouble.empty()) result = here_.finish();
  if (result.trouble.empty()) return;
  append(fetched.silent_hosts, result.unreached);
  fetched.is_on_hosts = fetched.is_on_hosts || result.unreached.empty();
  if (!fetched.problem) fetched.problem = {.kind = Problem::output_unfetched, .message = result.trouble};
}

run::Event Owner::take(const run::Fetch& step) {
  if (state_.verdict) {
    std::erase_if(journal_.warnings,
                  [](const Finding& warning) { return warning.kind == Problem::output_unfetched; });
  } else {
    note_outputs(step.files);
  }
  here_.bring(plan_, step.silent_hosts);
  run::Fetch order = step;
  order.lists_files = step.lists_files && journal_.awaits_fetch;
  run::Fetched fetched;
  try {
    if (order.lists_files) list_written_files(journal_, fleet_, order);
    fetched = fetch_files(plan_, record_.directory.path(), order, fleet_, record_.sayer(),
                          {.via_root = journal_.via_root, .lender = &lender_});
  } catch (const std::system_error& error) {
    fetched = {Finding{.kind = Problem::output_unfetched,
                       .message = fmt::format("the outputs could not be fetched: {}", error.what())}};
    fetched.is_on_hosts = true;
  }
  if (order.lists_files && !order.silent_hosts.empty() && !fetched.problem) {
    fetched.silent_hosts = order.silent_hosts;
    fetched.problem = {.kind = Problem::output_unfetched,
                       .message = join_some(order.silent_hosts) + " may have outputs, and cannot be reached"};
  }
  bring_last_checkpoint(step, fetched);
  if (!fetched.problem && fetched.missed.empty() && (step.is_last || state_.history.unfetched.empty()))
    journal_.awaits_fetch = false;
  return fetched;
}

run::Event Owner::take(const run::CheckHosts& step) { return check_hosts(journal_, step); }

}  // namespace tpurun
