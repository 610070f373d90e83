#include "launcher/session/owner/owner.h"

#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "base/interruption.h"
#include "base/overloaded.h"
#include "base/owner_lock.h"
#include "launcher/session/fetch/buckets.h"
#include "launcher/session/fetch/fetching.h"
#include "launcher/session/owner/reaching.h"

namespace tpurun {

Finding cause_of(const std::system_error& error) {
  if (dynamic_cast<const sync::SourceError*>(&error) != nullptr)
    return {.kind = Problem::sync, .message = error.what(), .hint = "leave it out with `sync.exclude`"};
  return {.kind = Problem::system,
          .message = fmt::format("tpurun met an error on this machine: {}", error.what()),
          .hint = "check this machine's limits on open files, processes and memory, and its free disk space"};
}

Owner::Owner(RunDirectory& directory, Journal journal, Provider& provider, Display& display,
             AgentImages agents)
    : provider_(provider), record_(directory, plan_, std::move(journal), display), agents_(agents) {
  record_.on_event = [this](const run::Notify& event) { notifier_.notify(event); };
  record_.on_checkpoint = [this] { here_.bring(journal_.plan); };
}

Owner::~Owner() {
  const Fleet::Turn turn(fleet_);
  requests_.reset();
  provider_.release();
}

/// The hosts are the ones that the run has found. The folders here may have moved since.
void Owner::take_up_plan() {
  Plan& stored = journal_.plan;
  plan_ = provider_.draft().plan;
  place_folders();
  journal_.run.command = plan_.command;
  stored.hooks = plan_.hooks;
  if (stored.hosts.empty()) return;
  plan_.hosts = stored.hosts;
  plan_.spares = stored.spares;
  plan_.seats = stored.seats;
  plan_.tpu = stored.tpu;
  plan_.transport.job = stored.transport.job;
  plan_.transport.pods = stored.transport.pods;
  plan_.ports = stored.ports;
  if (plan_.data.size() == journal_.run.data.size()) plan_.data = journal_.run.data;
  stored = plan_;
}

void Owner::place_folders() {
  const std::string& id = record_.directory.id();
  plan_.workdir.path = replace_all(plan_.workdir.path, kRunMark, id);
  plan_.checkpoints.path = replace_all(plan_.checkpoints.path, kRunMark, id);
  plan_.checkpoints.to = replace_all(plan_.checkpoints.to, kRunMark, id);
  plan_.began = journal_.run.started;
  for (DeclaredOutput& output : plan_.outputs) output.to = replace_all(output.to, kRunMark, id);
  // A run stays in its work folder, even if the project here is renamed.
  if (const std::string& first = journal_.plan.workdir.project; !first.empty()) plan_.workdir.project = first;
}

/// The outputs belong in the run's folder, under whatever name that has by now.
void Owner::follow_folder() {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!state_.is_detached || fs::equivalent(journal_.folder, ".", error) ||
      !fs::exists(fs::current_path(error), error))
    return;
  journal_.folder = fs::current_path();
  provider_.read_again(false);
  take_up_plan();
}

Departure Owner::run(run::Place place, RunRequest request) {
  place_ = place;
  if (place == run::Place::starter)
    replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
  if (place != run::Place::starter) take_up_plan();
  if (state_.may_be_on_hosts()) lender_.adopt(plan_, journal_.loans);
  {
    const Fleet::Turn turn(fleet_);
    if (const int listener = record_.directory.ownership.fd(); listener >= 0)
      requests_.emplace(fleet_.loop(), listener);
    await_requests();
  }
  run::Controller controller(plan_, record_.directory.id(), place, state_);
  run::Move move = controller.begin(record_.now(), request);
  for (bool has_news = true;;) {
    for (const run::Note& note : move.notes) write(note);
    if (has_news && !record_.commit() && state_.owes_hook && state_.was_held)
      departure_.errors = {"cannot write " + record_.directory.path() + run_file::kJournal + ": " +
                           error_text(errno)};
    notifier_.collect();
    if (const auto* leave = std::get_if<run::Leave>(&move.step)) {
      depart(*leave);
      return departure_;
    }
    const bool had_trouble = !state_.trouble.empty();
    const run::Event event = take_or_be_interrupted(move.step);
    if (!std::holds_alternative<run::Look>(move.step)) follow_folder();
    move = controller.resume(event, record_.now());
    // A large journal is slow to compare, and one more look at a detached job changes nothing in it.
    has_news = had_trouble || !std::holds_alternative<run::Seen>(event) ||
               !std::holds_alternative<run::Look>(move.step);
  }
}

void Owner::await_requests() {
  if (!requests_) return;
  requests_->when_readable([this] {
    await_requests();
    for (const RunRequest request : record_.directory.ownership.take_requests()) hear(request);
  });
}

void Owner::hear(RunRequest request) {
  const bool is_question = request == RunRequest::status || request == RunRequest::stacks;
  if (request == RunRequest::detach && place_ == run::Place::watcher)
    return record_.directory.ownership.answer(request);
  if (is_question && driver_ == nullptr) return record_.directory.ownership.answer(request);
  if (driver_ == nullptr || request < RunRequest::stop) {
    pending_.insert(request);
    return set_interrupted(find_due_request().has_value());
  }
  state_.note(request);
  if (ends_job(request)) record_.commit();
  driver_->observe(Requested{request});
}

std::optional<RunRequest> Owner::find_due_request() const {
  const auto is_due = [this](RunRequest request) {
    return step_ != nullptr && run::interrupts(request, *step_);
  };
  const auto due = std::ranges::find_if(pending_, is_due);
  return due != pending_.end() ? std::optional(*due) : std::nullopt;
}

run::Event Owner::take_or_be_interrupted(const run::Step& step) {
  const auto set_step = [this](const run::Step* current) {
    const Fleet::Turn turn(fleet_);
    const std::optional<RunRequest> due = find_due_request();
    step_ = current;
    set_interrupted(find_due_request().has_value());
    return due;
  };
  set_step(&step);
  try {
    run::Event event = std::visit(Overloaded{[](const run::Leave&) { return run::Event(); },
                                             [this](const auto& other) { return take(other); }},
                                  step);
    set_step(nullptr);
    return event;
  } catch (const Interrupted&) {
    const Fleet::Turn turn(fleet_);
    const std::optional<RunRequest> due = set_step(nullptr);
    take_signals();
    const int signal = take_stop_signal();
    was_interrupted_ = was_interrupted_ || signal != 0;
    if (signal != 0 || !due) return Signalled{signal != 0 ? signal : SIGTERM};
    pending_.erase(*due);
    return Requested{*due};
  }
}

void Owner::write(const run::Note& note) {
  std::visit(
      Overloaded{[&](const Notice& notice) { record_.say(notice); },
                 [&](const Decided& decided) { record_.announce(decided.verdict); },
                 [&](const run::Show& show) { record_.display.on_verdict(show.verdict); },
                 [&](const run::WriteReport& order) { write_report(order.ending); },
                 [&](const run::CloseAttempt& order) { record_.close_attempt(order.ending, record_.now()); },
                 [&](const run::Notify& event) { notifier_.notify(event); }},
      note);
}

Summary Owner::with_all_warnings(Summary summary) const {
  const std::vector<Finding>& earlier = journal_.warnings;
  summary.warnings.insert(summary.warnings.begin(), earlier.begin(), earlier.end());
  return summary;
}

void Owner::write_report(const Ending& ending) {
  RunFacts& run = departure_.run = journal_.facts();
  run.length = place_ != run::Place::starter ? state_.origin + ending.verdict.at() : record_.now();
  run.outputs = load_made_files(record_.directory.path());
  std::set<std::string> delivered;
  for (const MadeFile& file : run.outputs) delivered.insert(file.name);
  for (const auto& [host, file] : journal_.outputs) {
    if (file.target.empty() && !delivered.contains(file.name))
      run.outputs.push_back({host, file.name, file.size});
  }
  record_.directory.release_reserve();
  departure_.report = report_json(run, ending.verdict, with_all_warnings(ending.summary));
  const std::string path = record_.directory.path() + run_file::kReport;
  if (replace_file(path, departure_.report)) return;
  // The room that was kept for a full disk may not hold the list.
  run.outputs.clear();
  if (!replace_file(path, report_json(run, ending.verdict, with_all_warnings(ending.summary))))
    departure_.errors.push_back("cannot write " + path + ": " + error_text(errno));
}

/// Those that hold the run's place in the hosts' queues stay.
void Owner::dismiss_agents() {
  follower_.reset();
  const bool needs_no_copies = state_.phase == run::Phase::ended && !state_.owes_fetch && plan_.has_voters();
  fleet_.dismiss(Exit{needs_no_copies ? record_.directory.id() : ""});
}

void Owner::release_hosts() {
  provider_.release();
  dismiss_agents();
  hook_turn_.reset();
  if (state_.phase != run::Phase::queued) unlink(journal_.queue_place.c_str());
}

/// A run that has been refused its bucket, or has never started, has nothing to put there.
void Owner::keep_records(const Ending& ending) {
  if (ending.verdict.outcome() == Outcome::not_started && journal_.earlier_attempts() == 0) return;
  record_.events.flush();
  const std::optional<std::string> trouble = upload_records(plan_, record_.directory.path());
  if (!trouble) return;
  record_.say(Notice::warning(Problem::logs_incomplete, *trouble, "they are in " + record_.directory.path()));
  write_report(ending);
}

void Owner::depart(const run::Leave& leave) {
  std::optional<Ending>& ending = (departure_.leave = leave).ending;
  if (ending && ending->verdict.cause()) backdate_outputs();
  if (state_.phase == run::Phase::ended &&
      (journal_.has_remains || (plan_.has_voters() && !state_.owes_fetch)))
    note_settled_run(record_.directory.id());
  if (state_.phase == run::Phase::queued) queue_place_ = hold_file(journal_.queue_place);
  release_hosts();
  lender_.close();
  try {
    if (ending && !was_interrupted_) here_.finish_and_warn();
    if (ending && !was_interrupted_ && state_.has_had_turn) keep_records(*ending);
  } catch (const Interrupted&) {
    take_stop_signal();
  }
  provider_.finish(state_.owes_fetch || state_.phase != run::Phase::ended);
  if (notifier_.finish() && ending) write_report(*ending);
  if (ending) ending->summary = with_all_warnings(ending->summary);
  record_.commit();
  const Fleet::Turn turn(fleet_);
  requests_.reset();
  if (!leave.needs_watcher) return;
  cut_logs();
  if (start_watcher(record_.directory, queue_place_)) return;
  departure_.errors.push_back("the watcher could not be started, so the run waits for `tpurun attach " +
                              record_.directory.id() + "`");
  if (state_.phase == run::Phase::queued) departure_.leave = {.exit_code = exit_status::kNotStarted};
}

/// Make takes a target that is newer than its sources for up to date, however the job that wrote it has
/// ended.
void Owner::backdate_outputs() {
  for (HostFiles* files : {&journal_.outputs, &journal_.earlier_outputs}) {
    for (auto& [host, file] : *files) {
      const DeclaredOutput* output = find_by(plan_.outputs, file.name, &DeclaredOutput::pattern);
      if (output == nullptr || !output->fetch) continue;
      const std::string path = (output->to.empty() ? plan_.local_folder : output->to) + "/" + file.name;
      const struct stat here = status_of(path);
      if (!S_ISREG(here.st_mode) || here.st_size != file.size) continue;
      const bool is_in_place = here.st_ino == file.inode && modified_at(here) == file.modified;

      if (!is_in_place && (file.condition != Condition::whole || here.st_mtime < journal_.run.started))
        continue;
      if (set_date(path, kLongAgo) && is_in_place) file.modified = kLongAgo;
    }
  }
}

}  // namespace tpurun
