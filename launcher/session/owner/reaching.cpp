#include "launcher/session/owner/reaching.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "base/interruption.h"
#include "base/process.h"
#include "launcher/session/follow/detached_hosts.h"

namespace tpurun {
namespace {

constexpr Duration kBetweenLooks = 100ms, kBetweenCalls = 20ms, kReplyTimeout = 10s, kStartTimeout = 5s;
constexpr int kLockFd = 3, kPlaceFd = 4;

}  // namespace

Reached reach_run(const std::string& path, RunRequest request, const std::function<void()>& meanwhile,
                  Duration timeout) {
  const Time end = monotonic_now() + timeout;
  const auto wait = [&](Duration length) {
    meanwhile();
    if (monotonic_now() > end)
      throw std::runtime_error("the run has not answered within " + format_duration(timeout));
    pause_for(length);
  };
  for (;; wait(kBetweenCalls)) {
    const bool is_owned = has_owner(path);
    const run::State state = load_journal(path).state;
    // An owner that is still there may be running the hook, unless that waits for the outputs.
    if (!run::has_work(state, request) &&
        (!is_owned || (state.verdict && state.phase == run::Phase::fetching)))
      return {};
    if (std::optional<RunDirectory> directory = is_owned ? std::nullopt : RunDirectory::reopen(path)) {
      if (run::has_work(load_journal(path).state, request)) return {std::move(directory)};
      continue;
    }
    for (RequestCall call(path, request); call.is_open(); wait(0ms)) {
      if (std::optional<std::string> reply = call.await(kBetweenLooks)) return {.reply = *std::move(reply)};
    }
  }
}

bool stop_on_hosts(RunDirectory& directory, RunRequest request, AgentImages agents) {
  Journal journal = load_journal(directory.path());
  journal.state.note(request);
  JournalWriter(directory.path()).commit(journal);
  if (!journal.state.outlives_owner() || journal.state.verdict) return false;
  Fleet fleet(agents);
  const Time end = monotonic_now() + journal.plan.timeouts.grace + 2 * stopping_lease(journal.plan) + 1min;
  for (; journal.state.may_be_on_hosts(); pause_for(kBetweenLooks)) {
    if (monotonic_now() > end)
      throw std::runtime_error("the run's hosts have been told to stop, and have not done so");
    const run::Seen seen = glance_at(fleet, journal, request).seen;
    if (seen.sight == run::Sight::unreachable)
      throw std::runtime_error("the run's hosts cannot be reached: " + seen.trouble);
    if (seen.sight != run::Sight::running) break;
  }
  return true;
}

LiveReply ask_supervisor(const std::string& path, Journal& journal, RunRequest request, AgentImages agents) {
  const run::State& state = journal.state;
  if (state.verdict) return {};
  if (!run::is_with_hosts(state, has_owner(path))) {
    std::optional<std::string> reply = RequestCall(path, request).await(kReplyTimeout);
    return {reply == "" ? std::nullopt : reply, state.is_detached ? state.ending : std::nullopt};
  }
  Fleet fleet(agents);
  const auto [seen, reply] = glance_at(fleet, journal, request);
  if (seen.sight == run::Sight::unreachable)
    throw std::runtime_error(
        fmt::format("cannot reach {}, which supervises the run: {}", journal.run.hosts.at(0), seen.trouble));
  return {reply, seen.ending};
}

Strings own_command_with(Strings arguments) {
  // Behind `--via`, the program only runs through the script that brings its libraries.
  const std::string script = environment_value(kOwnScriptVariable);
  arguments.insert(arguments.begin(), script.empty() ? "/proc/self/exe" : script);
  return arguments;
}

bool start_watcher(RunDirectory& directory, const Fd& place) {
  const std::string& path = directory.path();
  // The lock goes with its descriptor, so the run is never without an owner.
  Fd lock = directory.ownership.pass_on();
  start_daemon(own_command_with({kWatchArgument, path}), {lock.get(), place ? place.get() : lock.get()});
  lock.reset();
  for (const Time end = monotonic_now() + kStartTimeout; has_owner(path) && monotonic_now() < end;
       usleep(1000)) {
    if (RequestCall(path, RunRequest::status).is_open()) return true;
  }
  return load_journal(path).state.phase == run::Phase::ended;
}

std::optional<RunDirectory> inherit_run(const std::string& path) {
  set_process_name("tpurun-watcher");
  for (const int fd : {kLockFd, kPlaceFd}) fcntl(fd, F_SETFD, FD_CLOEXEC);
  return RunDirectory::reopen(path, Fd(kLockFd));
}

}  // namespace tpurun
