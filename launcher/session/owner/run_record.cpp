#include "launcher/session/owner/run_record.h"

#include <fmt/core.h>

#include "launcher/record/reading.h"

namespace tpurun {

RunRecord::RunRecord(RunDirectory& run_directory, const Plan& plan, Journal stored, Display& run_display)
    : directory(run_directory),
      journal(std::move(stored)),
      display(run_display),
      events(directory.path(), plan),
      output(directory.path(), journal.run.started != 0 ? journal.plan.log_limit : plan.log_limit),
      began_(monotonic_now()) {
  if (journal.run.started == 0) {
    journal.run = {.id = directory.id(),
                   .name = plan.name,
                   .started = std::time(nullptr),
                   .command = plan.command,
                   .git = journal.run.git};
    note_hosts(journal.run, plan);
    journal.plan.hooks = plan.hooks;
    events.begin(journal.run);
    return;
  }
  began_ -= std::chrono::seconds(std::time(nullptr) - journal.run.started);
  const LaunchedTasks launched = read_launched_tasks(directory.path());
  for (const auto& [task, label] : launched.labels) {
    output.add_task(label);
    display.on_launch(label);
  }
  if (launched.chief != TaskId{0}) display.on_chief(launched.chief);
  display.on_stored(output.pieces());
  for (const Verdict& earlier : journal.state.history.verdicts) display.on_verdict(earlier);
}

Time RunRecord::since_origin() {
  events.set_origin(journal.state.origin);
  return now() - journal.state.origin;
}

void RunRecord::say(const Notice& notice) {
  if (notice.level == Notice::Level::warning) journal.warnings.push_back(notice.finding);
  events.record(since_origin(), notice);
  events.flush();
  display.on_notice(notice);
}

void RunRecord::show(const Notice& notice) {
  display.on_notice(notice);
  const Problem kind = notice.finding.kind;
  if (kind == Problem::idle || kind == Problem::silent || kind == Problem::hang)
    on_event({run::Notify::Of::stall, notice.finding.message});
}

std::string RunRecord::attempt_report(size_t attempt) const {
  return fmt::format("{}/attempt-{}.json", directory.path(), attempt);
}

void RunRecord::close_attempt(const Ending& ending, Duration length) {
  RunFacts run = journal.facts();
  run.length = length;
  run.earlier_attempts.pop_back();
  --run.attempts;
  replace_file(attempt_report(run.earlier_attempts.size()), report_json(run, ending.verdict, ending.summary));
  append(journal.warnings, ending.summary.warnings);
  events.record_restart(since_origin() + length - now(), ending.verdict);
  events.flush();
}

void RunRecord::announce(const Verdict& verdict) {
  events.record(since_origin(), Decided{verdict});
  events.flush();
  display.on_verdict(verdict);
}

void RunRecord::add_task(const TaskLabel& label) {
  events.record_launch(since_origin(), label);
  output.add_task(label);
  display.on_launch(label);
}

bool RunRecord::store(const Output& piece, std::time_t second) {
  if (output.append(piece.task, piece.stream, piece.bytes, second)) {
    display.on_stored(output.pieces());
    output.keep_within_limit(piece.task, [this] { return display.count_shown(); });
    return true;
  }
  if (!std::exchange(has_warned_of_storage_, true)) {
    say(Notice::warning(
        Problem::logs_incomplete,
        fmt::format("cannot write the logs in {}: {}", directory.path(), error_text(errno)),
        "the job goes on and the console still gets its lines; free some space, or use --run-dir"));
  }
  display.on_unstored(piece);
  return false;
}

}  // namespace tpurun
