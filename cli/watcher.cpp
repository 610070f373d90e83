#include "cli/watcher.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "base/interruption.h"
#include "base/owner_lock.h"
#include "base/process.h"
#include "cli/running.h"
#include "launcher/record/queue_line.h"

namespace tpurun {
namespace {

/// It gives up hosts that have been out of reach for so long.
constexpr Duration kLongestAbsence = std::chrono::hours(7 * 24);
constexpr int kLockFd = 99;
constexpr Duration kBetweenTries = 5s, kLongestPause = 5min, kStartTimeout = 5s;

Strings own_command(const std::string& run_directory, Time failing_since) {
  return own_command_with({kWatchArgument, run_directory, std::to_string(failing_since.count())});
}

/// A fresh program finds the run as it is on disk, which no try in this one could.
[[noreturn]] void try_again(const std::string& run_directory, Time failing_since) {
  const Strings command = own_command(run_directory, failing_since);
  for (const int request : run_request::kAll) std::signal(request, SIG_IGN);
  execv(command[0].c_str(), c_strings(command).data());
  _exit(1);
}

/// It loads nothing meanwhile, since a sweep may have hundreds of these. The run itself deals with a stop
/// signal.
void rest_in_line(const std::string& place) try { await_front(place, kNever); } catch (const Interrupted&) {
  return;
}

void after_try(const std::string& path, const Departure& departure, Time began, Time failing_since) {
  if ((departure.leave.ending && !departure.leave.is_held) || departure.was_signalled) return;
  if (departure.leave.error.empty()) try_again(path, Time{});
  replace_file(path + run_file::kOutOfReach, fmt::format("{} {}", began.count(), departure.leave.error));
  // A try that has lasted for long has reached the hosts for most of that time.
  if (failing_since == Time{} || wall_clock_now() - began > 1h) failing_since = wall_clock_now();
  if (wall_clock_now() - failing_since > kLongestAbsence) return;
  interrupt_on(run_request::kLetGo);
  try {
    // A try may download much before it fails.
    pause_for(std::clamp((wall_clock_now() - failing_since) / 10, kBetweenTries, kLongestPause));
  } catch (const Interrupted&) {
    if (take_stop_signal() != run_request::kLetGo) return;
  }
  try_again(path, failing_since);
}

}  // namespace

Strings own_command_with(Strings arguments) {
  // Behind `--via`, the program only runs through the script that brings its libraries.
  const std::string script = environment_value(kOwnScriptVariable);
  arguments.insert(arguments.begin(), script.empty() ? "/proc/self/exe" : script);
  return arguments;
}

bool needs_watcher(const Plan& plan) {
  const Hooks& hooks = plan.hooks;
  return plan.restart.most > 0 || plan.checkpoints.here || !hooks.after.empty() || !hooks.notify.empty() ||
         std::ranges::any_of(plan.outputs, &DeclaredOutput::fetch);
}

bool has_watcher(const std::string& run_directory) {
  return signal_owner(run_directory + run_file::kWatcher, 0);
}

void start_watcher(const std::string& run_directory) {
  if (has_watcher(run_directory)) return;
  const Strings command = own_command(run_directory, Time{});
  const std::vector<char*> arguments = c_strings(command);
  if (fork() == 0) {
    setsid();
    reset_signals();
    // Whoever reads tpurun's output, or holds another pipe to it, would wait for the watcher.
    const int nowhere = open("/dev/null", O_RDWR);
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, fd);
    closefrom(STDERR_FILENO + 1);
    execv(arguments[0], arguments.data());
    _exit(1);
  }
  for (const Time end = monotonic_now() + kStartTimeout;
       !has_watcher(run_directory) && monotonic_now() < end;)
    usleep(1000);
}

void end_watcher(const std::string& run_directory) {
  signal_owner(run_directory + run_file::kWatcher, SIGTERM);
  for (const Time end = monotonic_now() + kStartTimeout; has_watcher(run_directory) && monotonic_now() < end;)
    pause_for(10ms);
}

std::optional<std::string> watchers_trouble(const std::string& run_directory, Time since) {
  const std::string text = read_file(run_directory + run_file::kOutOfReach).value_or("");
  const size_t space = text.find(' ');
  if (Time(parse_integer(text.substr(0, space)).value_or(0)) < since) return std::nullopt;
  return text.substr(space + 1);
}

int watch_command(const Strings& arguments) {
  const std::string& path = arguments.at(0);
  const Time failing_since(parse_integer(arguments.at(1)).value_or(0));
  prctl(PR_SET_NAME, "tpurun-watcher");
  note_signals(run_request::kAll);
  const std::string place = load_state(path).value_or(RunState{}).queue_place;
  // Before anybody sees the watcher, so that the next run of a sweep finds this one in the line.
  const Fd held = access(place.c_str(), F_OK) == 0 && !load_detachment(path) ? hold_file(place) : Fd();
  // The lock stays with the process from try to try, so that the run is never without a watcher in between.
  if (fcntl(kLockFd, F_GETFD) != 0) {
    if (dup2(Fd(open((path + run_file::kWatcher).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)).get(),
             kLockFd) < 0)
      return 0;
    if (const struct flock whole{.l_type = F_WRLCK}; fcntl(kLockFd, F_SETLK, &whole) != 0) return 0;
  }
  if (held) rest_in_line(place);
  const Time began = wall_clock_now();
  const auto at_departure = [&](const Departure& departure) {
    after_try(path, departure, began, failing_since);
  };
  // Whoever has queued the run may still have it.
  for (const Time end = monotonic_now() + 1min; held && monotonic_now() < end; usleep(5000))
    start_in_turn(path, at_departure);
  for (; awaits_taking_up(path); pause_for(20ms))
    take_up(path, run::Controller::Purpose::attach, {RankFilter("none", "--logs")}, at_departure);
  return 0;
}

}  // namespace tpurun
