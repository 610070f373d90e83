// How a command's request gets to a run: through the run's owner, or else by becoming that.
#pragma once

#include "launcher/record/journal.h"
#include "launcher/record/run_directory.h"
#include "launcher/transport/bootstrap.h"

namespace tpurun {

struct Reached {
  /// The run has work for the request and no other owner, so the caller must take it up.
  std::optional<RunDirectory> directory;
  std::string reply;  ///< Otherwise the owner's, which says why it cannot be done now.
};

/// Blocks until the run has come to rest, and calls `meanwhile` now and then. Throws Interrupted, and
/// std::runtime_error after the timeout.
Reached reach_run(const std::string& path, RunRequest request, const std::function<void()>& meanwhile,
                  Duration timeout);

/// For a run that cannot be taken up, as when its folder has been renamed: the job must end all the same.
/// False if it is not on its hosts. Throws std::runtime_error if they cannot be reached.
bool stop_on_hosts(RunDirectory& directory, RunRequest request, AgentImages agents);

/// The reply to `status` or `stacks`, from whoever supervises the run; nothing if nobody does. `ending` is
/// set if its hosts have one. Throws std::runtime_error if they cannot be asked.
struct LiveReply {
  std::optional<std::string> text;
  std::optional<Ending> ending;
};
LiveReply ask_supervisor(const std::string& path, Journal& journal, RunRequest request, AgentImages agents);

// The watcher is a tpurun in the background that owns a detached run, so that what the run owes is done when
// it is due. It lasts until the run has ended, or this machine is switched off.

/// With this first argument and a run's directory, tpurun is a watcher. It is no command for people.
inline constexpr const char* kWatchArgument = "--watch-run";
/// It names the script that starts tpurun on a machine where it is not installed.
inline constexpr const char* kOwnScriptVariable = "TPURUN_SCRIPT";

/// The command that runs this tpurun again.
Strings own_command_with(Strings arguments);
/// Passes the run on, and its `place` in the queue if that is open. Returns whether a watcher has taken them.
bool start_watcher(RunDirectory& directory, const Fd& place);
/// For the watcher.
std::optional<RunDirectory> inherit_run(const std::string& path);

}  // namespace tpurun
