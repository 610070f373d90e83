// tpurun attach, tpurun stop and tpurun detach
#include <fmt/core.h>

#include <map>

#include "base/interruption.h"
#include "cli/run_status.h"
#include "cli/running.h"
#include "cli/table.h"
#include "launcher/session/owner/reaching.h"

namespace tpurun {
namespace {

constexpr Duration kStopTimeout = 30min;

/// Shows a run that another tpurun is writing, or has written.
class Spectator {
 public:
  Spectator(std::string path, const ConsoleOptions& shown)
      : path_(std::move(path)), console_(shown, path_, run_id_of(path_)) {}

  void show_news() {
    if (!ports_ && !read_verdict(path_)) ports_ = forward_ports(path_, console_);
    const uint64_t stored = OutputReader(path_).count_pieces();
    if (std::exchange(pieces_, stored) != stored) {
      for (const auto& [task, label] : read_launched_tasks(path_).labels) {
        if (std::exchange(hosts_[task], label.host) != label.host) console_.on_launch(label);
      }
      console_.on_stored(stored);
    }
    const Fd log = open_to_read(path_ + run_file::kEvents);
    std::string lines =
        read_at(log.get(), read_, size_of_file(log.get()) - std::min(read_, size_of_file(log.get())));
    lines.resize(lines.rfind('\n') + 1);
    // Of what came before it looked, only the warnings and the failures are still news.
    const bool is_past = std::exchange(read_, read_ + lines.size()) == 0;
    for (const Action& action : read_events(lines)) {
      const auto* notice = std::get_if<Notice>(&action);
      if (notice != nullptr && (!is_past || notice->level == Notice::Level::warning))
        console_.on_notice(*notice);
      if (const auto* decided = std::get_if<Decided>(&action)) console_.on_verdict(decided->verdict);
    }
  }

  /// `trouble` is why the run's owner cannot get on.
  void close(const std::optional<Verdict>& verdict, const Json& report, const std::string& trouble) {
    ports_.reset();
    if (verdict) console_.on_verdict(*verdict);
    if (!trouble.empty()) console_.error(trouble);
    // A verdict's own time is that of its attempt.
    const std::chrono::duration<double> length(report.value("seconds", 0.0));
    console_.close(verdict, report.value("attempts", 1) > 1
                                ? std::optional(std::chrono::duration_cast<Duration>(length))
                                : std::nullopt);
  }

 private:
  std::string path_;
  Console console_;
  std::shared_ptr<void> ports_;
  std::map<TaskId, std::string> hosts_;
  uint64_t pieces_ = 0, read_ = 0;
};

constexpr const char* kNoReport =
    "the run has no report: its tpurun was killed, and any workers were then stopped";

Strings find_runs(const Strings& wanted) { return mapped(wanted, find_run); }

/// In a process of its own, since taking a run up ends the process that does it.
Finished apply_to_run(Strings command, const std::string& path) {
  command.push_back(load_journal(path).via_host.empty() ? path + "/" : run_id_of(path));
  const std::optional<Finished> finished = run_to_end(own_command_with(std::move(command)), kNever);
  pause_for(0ms);
  return finished.value_or(Finished{.exit_code = exit_status::kHostLost});
}

/// Whoever stops a run that has ended may have meant another.
void name_live_runs() {
  Strings live;
  for (const std::string& run : list_runs()) {
    const std::optional<Journal> journal = load_unsettled_journal(run);
    if (journal && !journal->state.verdict && (journal->state.outlives_owner() || has_owner(run)))
      live.push_back(journal->run.id);
  }
  if (!live.empty())
    fmt::print(stderr, "tpurun: warning: this does not stop {}, which may still run\n", join_some(live));
}

}  // namespace

int attach_command(const AttachOptions& options) {
  const ConsoleOptions shown{RankFilter(options.logs, "--logs"), !options.no_prefix, options.quiet};
  const std::string path = options.run.find();
  note_signals();
  Spectator spectator(path, shown);
  auto [directory, trouble] = reach_run(path, RunRequest::attach, [&] { spectator.show_news(); }, kNever);
  if (directory) {
    spectator.close(std::nullopt, Json::object(), "");
    take_up(run::Place::command, RunRequest::attach, *directory, shown);
  }
  spectator.show_news();
  const run::State state = load_journal(path).state;
  spectator.close(state.verdict, read_report(path, ReportPart::head), trouble);
  if (!state.verdict && trouble.empty()) throw std::runtime_error(kNoReport);
  note_hold_as_told(path);
  _exit(run::exit_status_of(state, RunRequest::attach));
}

int attach_several(const Strings& wanted) {
  const Strings paths = find_runs(wanted);
  note_signals();
  std::vector<Strings> rows{{"run", "outcome", "exit", "took", "command", "cause"}};
  int status = 0;
  for (const std::string& path : paths) {
    const std::string id = run_id_of(path);
    const Finished finished = apply_to_run({"attach", "--quiet", "--logs", "none"}, path);
    warn_of_owed_hook(path);
    const std::optional<Verdict> verdict = read_verdict(path);
    const int code = finished.exit_code;
    const Json report = Json::parse(file_text(path + run_file::kReport), nullptr, false);
    const std::string why = verdict ? headline_of_report(report) : finished.err;
    rows.push_back({id, verdict ? outcome_name(verdict->outcome()) : "unknown", std::to_string(code),
                    verdict ? format_duration(verdict->at()) : "",
                    shorten_command(load_journal(path).run.command),
                    printable(std::string(trim(why)).substr(0, 100))});
    if (status == 0) status = code;
  }
  fmt::print("{}", format_table(rows));
  return status;
}

int detach_command(const RunChoice& run) {
  const std::string path = run.find();
  const std::string id = run_id_of(path);
  note_signals();
  if (const run::State state = load_journal(path).state;
      state.phase == run::Phase::queued && !state.is_detached)
    fmt::print(stderr, "tpurun: {} is queued, and can only be detached once it has started\n", id);
  const std::string refusal = reach_run(path, RunRequest::detach, [] {}, kStopTimeout).reply;
  if (!refusal.empty()) throw std::runtime_error(fmt::format("{} stays attached: {}", id, refusal));
  if (const run::State state = load_journal(path).state; state.verdict || !state.outlives_owner())
    throw UsageError(id + " has ended");
  fmt::print(stderr,
             "tpurun: {0} is detached; `tpurun attach {0}` gives its logs, its outputs and its exit status\n",
             id);
  return 0;
}

int stop_command(const RunChoice& run, bool skips_grace) {
  const std::string path = run.find();
  const std::string id = run_id_of(path);
  note_signals();
  run::State state = load_journal(path).state;
  if (state.is_settled()) name_live_runs();
  // Whoever only means to end the job must not lose its outputs with the machines.
  const RunRequest request =
      is_hold_untold(path, state) ? RunRequest::stop : run::stop_request_for(state, skips_grace);
  if (request == RunRequest::give_up && state.was_held && state.owes_hook)
    fmt::print(stderr, "tpurun: `hooks.after` no longer waits; what cannot be fetched now is given up\n");
  auto [directory, trouble] = reach_run(path, request, [] {}, kStopTimeout);
  try {
    if (directory) take_up(run::Place::command, request, *directory, without_logs());
  } catch (const UsageError& error) {
    if (!directory || !stop_on_hosts(*directory, request, embedded_agents())) throw;
    fmt::print(stderr,
               "tpurun: {0} has ended on its hosts\ntpurun: warning: its outputs and hooks wait for `tpurun "
               "attach {0}`, since {1}\n",
               id, error.what());
    return 0;
  }
  state = load_journal(path).state;
  if (!state.verdict && trouble.empty()) throw std::runtime_error(kNoReport);
  if (state.verdict) {
    fmt::print(stderr, "tpurun: {} has ended: {}, with status {}\n", id,
               outcome_name(state.verdict->outcome()), state.verdict->exit_code());
  } else {
    fmt::print(stderr, "tpurun: error: {}\n", trouble);
  }
  warn_of_owed_hook(path);
  note_hold_as_told(path);
  return run::exit_status_of(state, request);
}

int stop_several(const Strings& wanted, bool skips_grace) {
  Strings paths = find_runs(wanted);
  // The last in the queue goes first, or it would start when the one before it ends.
  std::ranges::stable_sort(paths, std::greater(),
                           [](const std::string& path) { return ticket_of(load_journal(path).queue_place); });
  note_signals();
  int status = 0;
  for (const std::string& path : paths) {
    const Finished finished = apply_to_run(skips_grace ? Strings{"stop", "--now"} : Strings{"stop"}, path);
    fmt::print(stderr, "{}", finished.err);
    if (status == 0) status = finished.exit_code;
  }
  return status;
}

int watch_command(const std::string& path) {
  note_signals();
  if (std::optional<RunDirectory> directory = inherit_run(path))
    take_up(run::Place::watcher, RunRequest::attach, *directory, without_logs());
  return exit_status::kFailed;
}

int abandon_command(const std::string& path) {
  note_signals();
  if (auto directory = reach_run(path, RunRequest::abandon, [] {}, kStopTimeout).directory)
    take_up(run::Place::command, RunRequest::abandon, *directory, without_logs());
  return 0;
}

}  // namespace tpurun
