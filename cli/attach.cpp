// tpurun attach and tpurun stop
#include <fmt/core.h>
#include <unistd.h>

#include <set>
#include <utility>

#include "base/interruption.h"
#include "base/owner_lock.h"
#include "cli/agent_image.h"
#include "cli/running.h"
#include "launcher/session/follower.h"

namespace tpurun {
namespace {

constexpr Duration kPause = 100ms, kStopPatience = 30min;

/// The job must end even if the run cannot be taken up, as when its folder has been renamed.
[[noreturn]] void stop_on_hosts_alone(const RunState& state, const std::string& why) {
  for (const Time end = monotonic_now() + kStopPatience;
       ask_deputy(state, embedded_agent(), run_request::kStop, ""); pause_for(kPause)) {
    if (monotonic_now() > end)
      throw std::runtime_error("the run has not ended after " + format_duration(kStopPatience));
  }
  fmt::print(stderr,
             "tpurun: {0} has ended on its hosts\ntpurun: warning: its outputs and hooks wait for `tpurun "
             "attach {0}`, since {1}\n",
             state.run.id, why);
  _exit(0);
}

/// Returns only if the run is not there for the taking.
void take_up(const std::string& path, const ConsoleOptions& shown, bool stop) {
  std::optional<RunDirectory> directory = RunDirectory::reopen(path);
  std::optional<RunState> state = directory ? load_detachment(path) : std::nullopt;
  if (!directory || !state || read_verdict(path)) return;
  try {
    RunOptions options = options_of(*state);
    options.request.hosts_may_be_unknown = true;
    const std::optional<Resolution> resolution = Resolution::read(options.request);
    if (!resolution) throw UsageError("the run's spec no longer reads as it did");
    using Purpose = run::Machine::Purpose;
    see_run_through(stop ? Purpose::stop : Purpose::attach, options, *resolution, *directory, *state, shown);
  } catch (const UsageError& error) {
    if (!stop) throw;
    stop_on_hosts_alone(*state, error.what());
  }
}

/// Until the run has a verdict and no tpurun any more; one that is detached is taken up.
Verdict await_end(const std::string& path, const ConsoleOptions& shown, bool stop,
                  const std::function<void()>& meanwhile, Duration patience) {
  for (const Time end = monotonic_now() + patience; monotonic_now() < end; pause_for(kPause)) {
    if (!signal_owner(path + run_file::kOwner, 0)) {
      if (load_detachment(path) && !read_verdict(path)) {
        take_up(path, shown, stop);
        continue;
      }
      meanwhile();
      if (const std::optional<Verdict> verdict = read_verdict(path)) return *verdict;
      throw std::runtime_error(
          "the run has no report: its tpurun was killed, and its workers were then stopped");
    }
    meanwhile();
  }
  throw std::runtime_error("the run has not ended after " + format_duration(patience));
}

}  // namespace

int attach_command(const AttachOptions& options) {
  const ConsoleOptions shown{RankFilter(options.logs, "--logs"), !options.no_prefix, options.quiet};
  const std::string path = options.run.find();
  note_signals(run_request::kAll);
  // Another tpurun writes the logs, or has written them.
  Console console(shown, path, run_id_of(path));
  std::set<TaskId> known;
  uint64_t pieces = 0;
  const Verdict verdict = await_end(
      path, shown, false,
      [&] {
        const uint64_t stored = OutputReader(path).count_pieces();
        if (std::exchange(pieces, stored) == stored) return;
        for (const auto& [task, label] : read_launched_tasks(path).labels) {
          if (known.insert(task).second) console.on_launch(label);
        }
        console.on_stored(stored);
      },
      kNever);
  console.on_verdict(verdict);
  console.close(verdict);
  _exit(verdict.exit_code());
}

int stop_command(const RunChoice& run, bool skips_grace) {
  const std::string path = run.find();
  note_signals(run_request::kAll);
  if (skips_grace && !load_state(path))
    throw UsageError("--now does not work for a run that an earlier release has started");
  if (skips_grace) signal_owner(path + run_file::kOwner, run_request::kSkipGrace);
  const bool has_owner = signal_owner(path + run_file::kOwner, run_request::kStop);
  const std::optional<RunState> state = read_verdict(path) ? std::nullopt : load_detachment(path);
  if (state && skips_grace && (state->is_handed_over || !has_owner))
    ask_deputy(*state, embedded_agent(), run_request::kSkipGrace, "");
  // Its owner may only be reading the logs.
  if (state && has_owner && state->is_handed_over)
    ask_deputy(*state, embedded_agent(), run_request::kStop, "");
  const Verdict verdict = await_end(path, {RankFilter("none", "--logs")}, true, [] {}, kStopPatience);
  fmt::print(stderr, "tpurun: {} has ended: {}, with status {}\n", run_id_of(path),
             outcome_name(verdict.outcome()), verdict.exit_code());
  return 0;
}

}  // namespace tpurun
