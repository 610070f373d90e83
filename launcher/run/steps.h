// What the controller asks for, and what it is told in return.
#pragma once

#include <variant>

#include "launcher/run/state.h"
#include "launcher/supervisor/events.h"

namespace tpurun::run {

// A step takes time. It is answered by the event that follows it here, or else by Signalled or Requested.

struct Pause {
  Duration length{};
};
/// The watcher cannot get on for now, so it lets go of the hosts and tells those who wait why.
struct Rest {
  Duration length{};
};
/// Keep the code as it is now, and take a place in this machine's line.
struct Enqueue {};
/// Wait until the runs before it in that line have run their hooks. AttemptBroke answers a wait in vain.
struct AwaitTurn {};
/// Store how a detached attempt has ended, and clear its hosts.
struct KeepEnding {
  Ending ending;
};
struct Resumed {};

struct RunHook {
  bool is_after = false;
  Duration limit{};
  std::optional<Outcome> outcome;  ///< Of the run for `after`, and of the last attempt for `before_attempt`.
};
struct HookEnded {
  enum class How : uint8_t { exited, fell_silent, ran_over };
  How how = How::exited;
  int code = 0;
  Strings last_lines;
};

/// Get the hosts from their provider. AttemptBroke answers a refusal.
struct Acquire {
  bool rereads_hosts = false;
  // For a queued run.
  Strings kept;  ///< Those that it has, and has not lost.
  Duration timeout{};
};
struct Acquired {
  Strings taken;  ///< From the queue.
};

/// Supervise one attempt on those hosts.
struct Attempt {};
struct AttemptEnded {
  Ending ending;
  int signal = 0;  ///< One that has told tpurun to stop meanwhile.
};
/// No supervisor could see the attempt through.
struct AttemptBroke {
  Finding cause;
  bool had_started = false;
};
struct HandedOver {
  bool was_asked = false;  ///< By `tpurun detach`.
};

/// Read what the hosts of a detached run have written down, and pass the run's `stop` on to them.
struct Look {
  Duration after{};
};
enum class Sight : uint8_t {
  running,
  ended,        ///< The logs are complete as far as the hosts can be reached.
  vanished,     ///< The chief has no replica, and no host has a result.
  chief_lost,   ///< It does not answer, and another host has lost it too.
  unreachable,  ///< It does not answer, which says nothing about the job.
};
struct Seen {
  Sight sight = Sight::running;
  std::optional<Ending> ending;
  std::string trouble;        ///< Why the chief does not answer.
  bool has_moved_on = false;  ///< The hosts have begun another attempt, which the state now has.
  bool was_stopped = false;
  std::optional<Stint> stint;  ///< Of an attempt whose chief is lost.
  bool has_parted = false;     ///< A chief that is lost has lost the others too, so `parting_lease` holds.
};

// AskFate, the supervisor's action, is answered by HostFate.

struct Fetch {
  HostFiles files;
  Strings silent_hosts;         ///< There is no use in calling these.
  bool keeps_replaced = false;  ///< A local file is only replaced once it has been kept.
  bool is_last = false;         ///< No attempt follows, so each file is taken from wherever it survives.
  bool has_lost_host = false, has_checkpoint = false;
  HostFiles earlier;         ///< What earlier attempts have left on their hosts.
  Strings absent_hosts;      ///< Nor is there any use in calling these for that.
  Strings told_hosts;        ///< `files` has all that these have written.
  bool owes_upload = false;  ///< The bucket may lack the newest checkpoint.
  bool lists_files = false;  ///< No supervisor has seen the end, so the hosts are asked what was written.
};
struct Fetched {
  std::optional<Finding> problem;
  HostFiles missed;      ///< The earlier ones and those of the silent hosts too, which are no `problem` yet.
  Strings silent_hosts;  ///< They have some of that, and do not answer.
  bool is_on_hosts = false;  ///< A host that answers has some of it.
};

/// Find the other runs that `hooks.after` might rob of their hosts.
struct CheckHosts {
  bool counts_live = false;   ///< Otherwise a run only needs the hosts for outputs that it could not fetch.
  std::optional<Time> since;  ///< A later run counts if it has used the hosts after that.
};
struct HostsChecked {
  std::string needed_by, later_run;
  bool is_later_live = false;
};

/// The last step, which has no answer.
struct Leave {
  int exit_code = 0;
  std::optional<Ending> ending;  ///< As reported. Nothing if the run has no verdict yet.
  bool has_detached = false, needs_watcher = false;
  std::string error;
};

using Step = std::variant<Pause, Rest, Enqueue, AwaitTurn, RunHook, Acquire, Attempt, Look, AskFate,
                          KeepEnding, Fetch, CheckHosts, Leave>;
using Event = std::variant<Resumed, HookEnded, Acquired, AttemptEnded, AttemptBroke, HandedOver, Seen,
                           HostFate, Fetched, HostsChecked, Signalled, Requested>;

/// Whether the request cuts the step short. Otherwise it waits for one that it does.
bool interrupts(RunRequest request, const Step& step);

// A note is written down or shown at once, before the step.

/// A verdict that a replica has made and logged.
struct Show {
  Verdict verdict;
};
/// The attempt, which the history now has, is followed by another.
struct CloseAttempt {
  Ending ending;
};
struct WriteReport {
  Ending ending;
};
/// For `hooks.notify`.
struct Notify {
  enum class Of : uint8_t { restart, stall, end, unfetched };
  Of event = Of::end;
  std::string message;
  std::optional<Verdict> verdict;
};

using Note = std::variant<Notice, Decided, Show, CloseAttempt, WriteReport, Notify>;

struct Move {
  std::vector<Note> notes;
  Step step;
};

}  // namespace tpurun::run
