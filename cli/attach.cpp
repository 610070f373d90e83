// tpurun attach, tpurun stop and tpurun detach
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/child.h"
#include "base/interruption.h"
#include "base/owner_lock.h"
#include "cli/agent_image.h"
#include "cli/running.h"
#include "cli/table.h"
#include "cli/via/commands.h"
#include "cli/watcher.h"
#include "launcher/record/queue_line.h"
#include "launcher/run/results.h"
#include "launcher/session/follow/asking.h"
#include "launcher/session/hosts/port_forwarder.h"

namespace tpurun {
namespace {

constexpr Duration kPause = 100ms, kStopTimeout = 30min;

/// The job must end even if the run cannot be taken up, as when its folder has been renamed.
[[noreturn]] void stop_on_hosts_alone(const RunState& state, const std::string& why) {
  for (const Time end = monotonic_now() + kStopTimeout;
       ask_replica(state, embedded_agents(), run_request::kStop, ""); pause_for(kPause)) {
    if (monotonic_now() > end)
      throw std::runtime_error("the run has not ended after " + format_duration(kStopTimeout));
  }
  fmt::print(stderr,
             "tpurun: {0} has ended on its hosts\ntpurun: warning: its outputs and hooks wait for `tpurun "
             "attach {0}`, since {1}\n",
             state.run.id, why);
  _exit(0);
}

void take_up_or_stop(const std::string& path, const ConsoleOptions& shown, bool stop) try {
  take_up(path, stop ? run::Controller::Purpose::stop : run::Controller::Purpose::attach, shown);
} catch (const UsageError& error) {
  const std::optional<RunState> state = stop ? load_detachment(path) : std::nullopt;
  if (!state) throw;
  stop_on_hosts_alone(*state, error.what());
}

/// Shows a run that another tpurun is writing, or has written.
class Spectator {
 public:
  Spectator(std::string path, const ConsoleOptions& shown)
      : path_(std::move(path)), console_(shown, path_, run_id_of(path_)) {}

  void show_news() {
    if (!ports_ && !read_verdict(path_))
      ports_.emplace(path_, embedded_agents(),
                     [this](const std::string& text) { console_.say("tpurun: " + text + "\n"); });
    const uint64_t stored = OutputReader(path_).count_pieces();
    if (std::exchange(pieces_, stored) != stored) {
      for (const auto& [task, label] : read_launched_tasks(path_).labels) {
        if (std::exchange(hosts_[task], label.host) != label.host) console_.on_launch(label);
      }
      console_.on_stored(stored);
    }
    const Fd log(open((path_ + run_file::kEvents).c_str(), O_RDONLY | O_CLOEXEC));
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

  [[noreturn]] void leave(const Verdict& verdict) {
    ports_.reset();
    console_.on_verdict(verdict);
    console_.close(verdict);
    _exit(verdict.exit_code());
  }

  [[noreturn]] void leave(const std::string& trouble) {
    ports_.reset();
    console_.error(trouble);
    console_.close(std::nullopt);
    const std::optional<Verdict> verdict = read_verdict(path_);
    _exit(verdict ? verdict->exit_code() : exit_status::kHostLost);
  }

 private:
  std::string path_;
  Console console_;
  std::optional<PortForwarder> ports_;
  std::map<TaskId, std::string> hosts_;
  uint64_t pieces_ = 0, read_ = 0;
};

/// Until the run has a verdict and no tpurun any more; one that is detached is taken up.
Verdict await_end(const std::string& path, const ConsoleOptions& shown, bool stop,
                  const std::function<void()>& meanwhile, Duration timeout, bool gives_up = false) {
  for (const Time end = monotonic_now() + timeout; monotonic_now() < end; pause_for(kPause)) {
    // Ending a job is not giving up its outputs, so a hook that has only begun to wait goes on waiting.
    const std::optional<Verdict> held =
        stop && !gives_up && awaits_taking_up(path) ? read_verdict(path) : std::nullopt;
    if (held && !has_watcher(path)) start_watcher(path);
    if (held) return *held;
    if (!has_watcher(path) && !signal_owner(path + run_file::kOwner, 0)) {
      if (awaits_taking_up(path)) {
        take_up_or_stop(path, shown, stop);
        continue;
      }
      meanwhile();
      if (const std::optional<Verdict> verdict = read_verdict(path)) return *verdict;
      throw std::runtime_error(
          "the run has no report: its tpurun was killed, and any workers were then stopped");
    }
    meanwhile();
  }
  throw std::runtime_error("the run has not ended after " + format_duration(timeout));
}

Strings find_runs(const Strings& wanted) {
  Strings paths;
  for (const std::string& each : wanted) paths.push_back(find_run(each));
  return paths;
}

/// In a process of its own, since taking a run up ends the process that does it.
Finished apply_to_run(Strings command, const std::string& path) {
  command.push_back(via::host_of_run(path).empty() ? path + "/" : run_id_of(path));
  const std::optional<Finished> finished = run_to_end(own_command_with(std::move(command)), kNever);
  pause_for(0ms);
  return finished.value_or(Finished{.exit_code = exit_status::kHostLost});
}

/// Whoever stops a run that has ended may have meant another.
void name_live_runs() {
  Strings live;
  for (const std::string& run : list_runs()) {
    if (!read_verdict(run) && (signal_owner(run + run_file::kOwner, 0) || load_detachment(run)))
      live.push_back(run_id_of(run));
  }
  if (!live.empty())
    fmt::print(stderr, "tpurun: warning: this does not stop {}, which may still run\n", join_some(live));
}

}  // namespace

int attach_command(const AttachOptions& options) {
  const ConsoleOptions shown{RankFilter(options.logs, "--logs"), !options.no_prefix, options.quiet};
  const std::string path = options.run.find();
  note_signals(run_request::kAll);
  Spectator spectator(path, shown);
  // The watcher tries the hosts afresh, so that only what holds now can end the wait.
  const Time began = wall_clock_now();
  const bool retries = has_watcher(path) && watchers_trouble(path, Time(1));
  if (retries) signal_owner(path + run_file::kWatcher, run_request::kLetGo);
  const auto look = [&] {
    spectator.show_news();
    if (const std::optional<std::string> trouble = watchers_trouble(path, began)) spectator.leave(*trouble);
  };
  spectator.leave(await_end(path, shown, false, look, kNever));
}

int attach_several(const Strings& wanted) {
  const Strings paths = find_runs(wanted);
  note_signals();
  std::vector<Strings> rows{{"run", "outcome", "exit", "took", "command", "cause"}};
  int status = 0;
  for (const std::string& path : paths) {
    const std::string id = run_id_of(path);
    const Finished finished = apply_to_run({"attach", "--quiet", "--logs", "none"}, path);
    const std::optional<Verdict> verdict = read_verdict(path);
    const int code = finished.exit_code;
    const Json report = Json::parse(read_file(path + run_file::kReport).value_or(""), nullptr, false);
    const std::string why = verdict ? headline_of_report(report) : finished.err;
    rows.push_back({id, verdict ? outcome_name(verdict->outcome()) : "unknown", std::to_string(code),
                    verdict ? format_duration(verdict->at()) : "",
                    shorten_command(load_state(path).value_or(RunState{}).run.command),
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
  if (!load_state(path) && !load_detachment(path))
    throw UsageError("a run that an earlier release has started cannot be detached");
  const std::string refusal = path + run_file::kNotDetached;
  unlink(refusal.c_str());
  const auto is_queued = [&] { return is_held(load_state(path).value_or(RunState{}).queue_place); };
  if (is_queued() && !has_watcher(path))
    fmt::print(stderr, "tpurun: {} is queued, and can only be detached once it has started\n", id);
  for (const Time end = monotonic_now() + kStopTimeout; monotonic_now() < end; pause_for(kPause)) {
    const bool is_detached =
        (has_watcher(path) && is_queued()) ||
        (!read_verdict(path) && load_detachment(path).value_or(RunState{}).is_handed_over);
    // A tpurun of the first release, which may be following it, would die of the request.
    const bool has_owner = !has_watcher(path) &&
                           signal_owner(path + run_file::kOwner, load_state(path) ? run_request::kLetGo : 0);
    if (is_detached && (!has_owner || !load_state(path))) {
      fmt::print(
          stderr,
          "tpurun: {0} is detached; `tpurun attach {0}` gives its logs, its outputs and its exit status\n",
          id);
      return 0;
    }
    if (const std::optional<std::string> why = read_file(refusal))
      throw std::runtime_error(fmt::format("{} stays attached: {}", id, *why));
    if (!has_owner && !has_watcher(path)) throw UsageError(id + " has ended");
  }
  throw std::runtime_error(
      fmt::format("{} has not started its workers after {}", id, format_duration(kStopTimeout)));
}

int stop_command(const RunChoice& run, bool skips_grace) {
  const std::string path = run.find();
  note_signals(run_request::kAll);
  if (skips_grace && !load_state(path))
    throw UsageError("--now does not work for a run that an earlier release has started");
  const bool gives_up = read_verdict(path) && awaits_taking_up(path);
  if (read_verdict(path) && !gives_up) name_live_runs();
  if (skips_grace) signal_owner(path + run_file::kOwner, run_request::kSkipGrace);
  const bool has_owner = signal_owner(path + run_file::kWatcher, run_request::kStop) ||
                         signal_owner(path + run_file::kOwner, run_request::kStop);
  const std::optional<RunState> state = read_verdict(path) ? std::nullopt : load_detachment(path);
  if (state && skips_grace && (state->is_handed_over || !has_owner))
    ask_replica(*state, embedded_agents(), run_request::kSkipGrace, "");
  // Its owner may only be reading the logs.
  if (state && has_owner && state->is_handed_over)
    ask_replica(*state, embedded_agents(), run_request::kStop, "");
  const Verdict verdict =
      await_end(path, {RankFilter("none", "--logs")}, true, [] {}, kStopTimeout, gives_up);
  fmt::print(stderr, "tpurun: {} has ended: {}, with status {}\n", run_id_of(path),
             outcome_name(verdict.outcome()), verdict.exit_code());
  if (awaits_taking_up(path))
    fmt::print(stderr, "tpurun: warning: {}\n", run::describe_held_hook(run_id_of(path)));
  return 0;
}

int stop_several(const Strings& wanted, bool skips_grace) {
  Strings paths = find_runs(wanted);
  // The last in the queue goes first, or it would start when the one before it ends.
  std::ranges::stable_sort(paths, std::greater(), [](const std::string& path) {
    return ticket_of(load_state(path).value_or(RunState{}).queue_place);
  });
  note_signals();
  int status = 0;
  for (const std::string& path : paths) {
    const Finished finished = apply_to_run(skips_grace ? Strings{"stop", "--now"} : Strings{"stop"}, path);
    fmt::print(stderr, "{}", finished.err);
    if (status == 0) status = finished.exit_code;
  }
  return status;
}

}  // namespace tpurun
