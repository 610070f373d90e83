#include "launcher/session/owner/owner.h"

#include <fmt/core.h>
#include <unistd.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <system_error>

#include "base/interruption.h"
#include "base/overloaded.h"
#include "base/owner_lock.h"
#include "launcher/record/queue_line.h"
#include "launcher/record/reading.h"
#include "launcher/record/stored_plan.h"
#include "launcher/session/fetch/fetching.h"
#include "launcher/session/owner/hooks.h"
#include "launcher/session/owner/inputs.h"
#include "launcher/session/owner/rivals.h"
#include "launcher/sync/listing.h"

namespace tpurun {
namespace {

/// A step that only waits for a detached job can be left at any moment.
bool only_waits(const run::Step& step) {
  const auto* pause = std::get_if<run::Pause>(&step);
  return std::holds_alternative<run::Look>(step) || (pause != nullptr && pause->is_between_looks);
}

run::AttemptBroke give_up_queueing(const Plan& plan) {
  return {{.kind = Problem::queue_timeout,
           .message = "the hosts were still not free after " + format_duration(plan.queue.wait),
           .hint = "raise `queue.wait`"}};
}

}  // namespace

Finding cause_of(const std::system_error& error) {
  if (dynamic_cast<const sync::SourceError*>(&error) != nullptr)
    return {.kind = Problem::sync, .message = error.what(), .hint = "leave it out with `sync.exclude`"};
  return {.kind = Problem::system,
          .message = fmt::format("tpurun met an error on this machine: {}", error.what()),
          .hint = "check this machine's limits on open files, processes and memory, and its free disk space"};
}

/// The hosts are the ones that the run has found. The folders here may have moved since, and the first
/// release did not store them.
void Owner::take_up_plan() {
  RunState& state = record_.state;
  take_hosts_from_record();
  plan_.tpu = state.plan.tpu;
  place_folders();
  state.plan.workdir = plan_.workdir;
  state.plan.container = plan_.container;
  state.plan.outputs = plan_.outputs;
  state.plan.checkpoints = plan_.checkpoints;
  state.plan.local_folder = plan_.local_folder;
  note_plan(state.run, plan_);
}

void Owner::take_hosts_from_record() {
  const Plan& stored = record_.state.plan;
  plan_.hosts = stored.hosts;
  plan_.spares = stored.spares;
  plan_.seats = stored.seats;
}

void Owner::place_folders() {
  const std::string& id = record_.directory.id();
  plan_.workdir.path = replace_all(plan_.workdir.path, kRunMark, id);
  plan_.checkpoints.path = replace_all(plan_.checkpoints.path, kRunMark, id);
  for (DeclaredOutput& output : plan_.outputs) output.to = replace_all(output.to, kRunMark, id);
  // A run stays in its work folder, even if the project here is renamed.
  if (const std::string& first = record_.state.plan.workdir.project; !first.empty())
    plan_.workdir.project = first;
}

void Owner::enqueue() {
  RunState& state = record_.state;
  code_.settle(plan_);
  state.queue_place = new_place(plan_, record_.directory.id());
  replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
  if (!save_state(record_.directory.path(), state))
    throw_errno("cannot queue the run in " + record_.directory.path());
}

/// The hook may make the hosts, so there is nothing yet to queue on, and the run before may still delete
/// them.
std::optional<run::Event> Owner::queue_for_hook() {
  if (!plan_.queue.is_on || plan_.hooks.before_attempt.empty() || plan_.queue.hosts > 0) return std::nullopt;
  RunState& state = record_.state;
  if (state.queue_place.empty()) state.queue_place = new_place(plan_, record_.directory.id());
  place_ = hold_file(state.queue_place);
  save_state(record_.directory.path(), state);
  try {
    hook_turn_ = await_turn(state.queue_place, monotonic_now() + plan_.queue.wait);
  } catch (const Interrupted&) {
    return take_interruption();
  }
  return hook_turn_ ? std::nullopt : std::optional<run::Event>(give_up_queueing(plan_));
}

/// A restart keeps the hosts that the run has.
bool Owner::queue_for(Plan& found) {
  RunState& state = record_.state;
  if (state.queue_place.empty()) state.queue_place = new_place(found, record_.directory.id());
  if (!state.queue_hosts.empty()) keep_hosts(found, state.queue_hosts);
  if (!queueing_) {
    save_state(record_.directory.path(), state);
    const std::optional<Strings> taken =
        queueing_.emplace(found, agent_, state.queue_place).await_hosts([this](const std::string& news) {
          record_.say(news);
        });
    if (!taken) return false;
    keep_hosts(found, state.queue_hosts = *taken);
  }
  found.queue.ticket = ticket_of(state.queue_place);
  return true;
}

/// Make takes a target that is newer than its sources for up to date, however the job that wrote it has
/// ended.
void Owner::backdate_outputs() {
  constexpr std::time_t kLongAgo = 315'619'200;  // 1980, the earliest that a zip file can hold.
  RunState& state = record_.state;
  for (HostFiles* files : {&state.outputs, &state.earlier_outputs}) {
    for (auto& [host, file] : *files) {
      const auto output = std::ranges::find(plan_.outputs, file.name, &DeclaredOutput::pattern);
      if (output == plan_.outputs.end() || !output->fetch) continue;
      const std::string path = (output->to.empty() ? plan_.local_folder : output->to) + "/" + file.name;
      struct stat here{};
      if (lstat(path.c_str(), &here) != 0 || !S_ISREG(here.st_mode) || here.st_size != file.size) continue;
      const bool is_in_place = here.st_ino == file.inode && sync::modified_at(here) == file.modified;
      const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {kLongAgo, 0}}};
      if (!is_in_place && (file.condition != Condition::whole || here.st_mtime < state.run.started)) continue;
      if (utimensat(AT_FDCWD, path.c_str(), times.data(), 0) == 0 && is_in_place)
        file.modified = kLongAgo * 1'000'000'000;
      save_state(record_.directory.path(), state);
    }
  }
}

run::Move Owner::begin(run::Controller& machine, run::Controller::Purpose purpose) {
  RunState& state = record_.state;
  is_taken_up_ = purpose > run::Controller::Purpose::queued;
  if (!is_taken_up_) {
    replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
    save_state(record_.directory.path(), state);
    const std::optional<run::Event> cut = queue_for_hook();
    run::Move move = machine.start(record_.now());
    return cut ? machine.resume(*cut, record_.now()) : move;
  }
  take_up_plan();
  record_.events.set_origin(state.origin);
  is_settling_ = read_verdict(record_.directory.path()).has_value();
  if (!is_settling_ || !state.result) return machine.take_up(state.origin, state.result, record_.now());
  if (!state.owes_hook) plan_.hooks = {};
  std::erase_if(state.warnings,
                [](const Finding& warning) { return warning.kind == Problem::output_unfetched; });
  return machine.settle(state.origin, *state.result, record_.now());
}

Departure Owner::run(run::Controller::Purpose purpose) {
  RunState& state = record_.state;
  run::Controller machine(plan_, record_.directory.id(), purpose, state.history());
  record_.on_event = [this](const run::Notify& event) { notifier_.notify(event); };
  record_.on_checkpoint = [this] { here_.bring(record_.state.plan); };
  run::Move move = begin(machine, purpose);
  while (true) {
    // A follower stores its place when it goes, so it must go before that file is removed.
    if (std::holds_alternative<run::Fetch>(move.step)) follower_.reset();
    for (const run::Note& note : move.notes) write(note);
    notifier_.collect();
    if (const auto* leave = std::get_if<run::Leave>(&move.step)) {
      departure_.leave = *leave;
      break;
    }
    const run::Event event = take_or_be_interrupted(move.step);
    move = machine.resume(event, record_.now());
  }
  follower_.reset();
  std::optional<Ending>& ending = departure_.leave.ending;
  if (ending && ending->verdict.cause()) backdate_outputs();
  if (ending && !departure_.leave.is_held && state.has_remains) note_settled_run(record_.directory.id());
  queueing_.reset();
  hook_turn_.reset();
  unlink(state.queue_place.c_str());
  try {
    if (ending && !departure_.was_signalled) here_.finish_and_warn();
  } catch (const Interrupted&) {
    take_stop_signal();
  }
  if (notifier_.finish() && ending) write_report(*ending);
  if (ending) ending->summary = with_all_warnings(ending->summary);
  return departure_;
}

run::Event Owner::take_or_be_interrupted(const run::Step& step) {
  interrupt_on(only_waits(step) ? run_request::kLetGo : 0);
  try {
    return std::visit(Overloaded{[](const run::Leave&) { return run::Event(); },
                                 [this](const auto& other) { return take(other); }},
                      step);
  } catch (const Interrupted&) {
    return take_interruption();
  }
}

run::Interruption Owner::take_interruption() {
  const std::vector<int> signals = take_signals();
  const int signal = take_stop_signal();
  const bool is_request = std::ranges::count(signals, run_request::kStop) > 0;
  const bool lets_go = signal == run_request::kLetGo && !is_request;
  departure_.was_signalled = departure_.was_signalled || !lets_go;
  return {signal == run_request::kLetGo ? SIGTERM : signal, is_request, lets_go};
}

run::Event Owner::take(const run::Pause& step) {
  pause_for(step.length);
  return run::Resumed{};
}

run::Event Owner::take(const run::RunHook& step) {
  const bool has_waited_in_vain = plan_.queue.is_on && !hook_turn_ && record_.state.queue_hosts.empty();
  const std::optional<Verdict> verdict =
      step.is_after ? read_verdict(record_.directory.path()) : std::nullopt;
  const bool was_refused = verdict && verdict->kind() == Problem::output_conflict;
  if (step.is_after && (has_waited_in_vain || was_refused))
    return run::HookEnded{};  // The hosts are another run's.
  const size_t attempt = record_.state.run.earlier_attempts.size();
  here_.finish_and_warn();  // The hook may delete the hosts.
  if (!step.is_after) record_.begin_attempt();
  if (!step.is_after) code_.note_before_hook(resolver_.draft());
  Strings variables{fmt::format("TPURUN_ATTEMPT={}", attempt), "TPURUN_OUTCOME=", "TPURUN_REPORT="};
  if (step.outcome) {
    variables[1] += outcome_name(*step.outcome);
    variables[2] +=
        step.is_after ? record_.directory.path() + run_file::kReport : record_.attempt_report(attempt - 1);
  }
  return run_hook(step.is_after ? plan_.hooks.after : plan_.hooks.before_attempt, variables, step.limit,
                  plan_, record_);
}

void Owner::adopt(Plan found, const run::Attempt& step) {
  RunState& state = record_.state;
  plan_ = std::move(found);
  place_folders();
  replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
  code_.describe(plan_);
  plan_.attempt = state.run.attempts - 1;
  state.history().inform(plan_);
  if (plan_.has_checkpoints()) plan_.inputs = inputs_of(plan_, code_.tree());
  if (!plan_.outputs.empty() || plan_.has_checkpoints()) plan_.settled_runs = list_settled_runs();
  plan_.time_spent = step.time_spent;
  plan_.peer_key = new_run_key();
  if (plan_.has_voters()) listed_ = plan_;
  plan_ = run::seat_hosts(std::move(plan_), step.roster);
  state.roster = step.roster;
  for (const std::string& change : run::describe_changes(step.roster.seats, run::seats_of(plan_)))
    record_.say(change);
  note_plan(state.run, plan_);
  state.awaits_fetch = std::ranges::any_of(plan_.outputs, &DeclaredOutput::fetch);
  state.plan = plan_;
  save_state(record_.directory.path(), state);
}

run::Event Owner::take(const run::Attempt& step) {
  std::optional<AttemptDriver> session;
  try {
    pause_for(0ms);
    record_.begin_attempt();
    // Before the hosts are looked for, which may take an hour.
    code_.settle(resolver_.draft());
    std::variant<Plan, Finding> found = resolver_.find_plan(step.rereads_hosts);
    if (const auto* cause = std::get_if<Finding>(&found)) return run::AttemptBroke{*cause};
    if (Plan& plan = std::get<Plan>(found); plan.queue.is_on && !queue_for(plan))
      return give_up_queueing(plan);
    adopt(std::get<Plan>(std::move(found)), step);
    if (const auto rival = find_older_rival(plan_, record_.directory.id())) return run::AttemptBroke{*rival};
    if (const auto trouble = here_.offer(plan_)) return run::AttemptBroke{*trouble};
    record_.begin_attempt();
    std::optional<Ending> ending =
        session.emplace(plan_, listed_, record_, code_.tree(), agent_, resolver_.calls_for(plan_)).run();
    if (!ending) return run::HandedOver{session->was_asked_to_detach()};
    return run::AttemptEnded{std::move(*ending), take_stop_signal() != 0};
  } catch (const std::system_error& error) {
    return run::AttemptBroke{cause_of(error), session && session->has_launched()};
  }
}

Follower& Owner::follower() { return follower_ ? *follower_ : follower_.emplace(record_, agent_); }

run::Event Owner::take(const run::Look& step) {
  // The outputs belong in the folder wherever it is now, so whoever takes the run up next must look for it.
  if (std::error_code error; !step.stops && !std::filesystem::equivalent(record_.state.folder, ".", error) &&
                             std::filesystem::exists(std::filesystem::current_path(error), error))
    return run::Interruption{.lets_go = true};
  run::Seen seen = follower().look(step.stops ? run_request::kStop : 0);
  if (seen.history) take_hosts_from_record();
  return seen;
}

run::Event Owner::take(const run::AskFate& /*step*/) { return resolver_.ask_fate(plan_.machines_in_use()); }

run::Event Owner::take(const run::KeepEnding& step) {
  follower().finish(step.ending);
  return run::Resumed{};
}

/// Before they are fetched, so that `tpurun fetch` can go on if this tpurun does not get to the end.
void Owner::note_outputs(const HostFiles& files) {
  RunState& state = record_.state;
  if (files.empty()) return;
  std::ranges::move(std::exchange(state.outputs, files), std::back_inserter(state.earlier_outputs));
  std::set<std::pair<std::string, std::string>> written;
  for (const auto& [host, file] : files) written.emplace(host, file.name);
  std::erase_if(state.earlier_outputs,
                [&](const HostFile& each) { return written.contains({each.host, each.file.name}); });
  save_state(record_.directory.path(), state);
}

/// `hooks.after` may delete the hosts, so for it the copy for `checkpoints.here` counts as an output.
void Owner::bring_last_checkpoint(const run::Fetch& step, run::Fetched& fetched) {
  if (!step.is_last || !step.has_checkpoint || plan_.hooks.after.empty() || !plan_.checkpoints.here) return;
  const HereCopy::Result result = here_.finish();
  if (result.trouble.empty()) return;
  std::ranges::copy(result.unreached, std::back_inserter(fetched.silent_hosts));
  fetched.is_on_hosts = fetched.is_on_hosts || result.unreached.empty();
  if (!fetched.problem) fetched.problem = {.kind = Problem::output_unfetched, .message = result.trouble};
}

run::Event Owner::take(const run::Fetch& step) {
  if (!is_settling_) note_outputs(step.files);
  here_.bring(plan_, step.silent_hosts);
  run::Fetched fetched;
  try {
    fetched = fetch_files(plan_, record_.directory.path(), step, agent_,
                          [this](const Notice& notice) { record_.say(notice); });
  } catch (const std::system_error& error) {
    fetched = {Finding{.kind = Problem::output_unfetched,
                       .message = fmt::format("the outputs could not be fetched: {}", error.what())}};
    fetched.is_on_hosts = true;
  }
  bring_last_checkpoint(step, fetched);
  const bool has_all =
      !fetched.problem && fetched.missed.empty() && (step.is_last || record_.state.unfetched.empty());
  if (has_all && std::exchange(record_.state.awaits_fetch, false))
    save_state(record_.directory.path(), record_.state);
  if (step.is_last && !plan_.hooks.after.empty())
    fetched.needed_by = find_run_in_need(plan_, record_.directory.id(), is_settling_);
  return fetched;
}

void Owner::note_debt(const run::Owe& debt) {
  const std::string& directory = record_.directory.path();
  if (!debt.ending) return void(unlink((directory + run_file::kOwed).c_str()));
  // The disk may be full, which is why the outputs are not here.
  record_.directory.release_reserve();
  RunState state = record_.state;
  state.result = debt.ending;
  state.owes_hook = debt.with_hook;
  if (!save_debt(directory, state))
    departure_.errors.push_back("cannot write " + directory + run_file::kOwed + ": " + error_text(errno));
}

void Owner::write(const run::Note& note) {
  RunState& state = record_.state;
  const std::string& directory = record_.directory.path();
  std::visit(Overloaded{
                 [&](const Notice& notice) { record_.say(notice); },
                 [&](const Decided& decided) { record_.announce(decided.verdict); },
                 [&](const run::Show& show) { record_.display.on_verdict(show.verdict); },
                 [&](const run::WriteReport& order) { write_report(order.ending); },
                 [&](const run::History& history) { state.adopt(history); },
                 [&](const run::CloseAttempt& order) { record_.close_attempt(order.ending, record_.now()); },
                 [&](const run::Notify& event) { notifier_.notify(event); },
                 [&](const run::Owe& debt) { note_debt(debt); },
                 [&](const run::StoreDetachment&) { save_detachment(directory, state); },
                 [&](const run::ForgetDetachment&) {
                   state.result.reset();
                   unlink((directory + run_file::kDetached).c_str());
                 },
             },
             note);
}

Summary Owner::with_all_warnings(Summary summary) const {
  const std::vector<Finding>& earlier = record_.state.warnings;
  summary.warnings.insert(summary.warnings.begin(), earlier.begin(), earlier.end());
  return summary;
}

void Owner::write_report(const Ending& ending) {
  RunFacts& run = record_.state.run;
  run.length = is_taken_up_ ? record_.state.origin + ending.verdict.at() : record_.now();
  run.origin = record_.state.origin;
  record_.directory.release_reserve();
  departure_.report = report_json(run, ending.verdict, with_all_warnings(ending.summary));
  if (const std::string path = record_.directory.path() + run_file::kReport;
      !replace_file(path, departure_.report))
    departure_.errors.push_back("cannot write " + path + ": " + error_text(errno));
}

}  // namespace tpurun
