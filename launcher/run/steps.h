// What the controller asks for, and what it is told in return.
#pragma once

#include <variant>

#include "launcher/run/history.h"
#include "launcher/supervisor/events.h"

namespace tpurun::run {

/// What a look at the hosts of a detached run shows.
enum class Sight : uint8_t {
  running,
  ended,        ///< The logs are complete as far as the hosts can be reached.
  vanished,     ///< The chief has no replica, and no host has a result.
  chief_lost,   ///< It does not answer, and another host has lost it too.
  unreachable,  ///< It does not answer, which says nothing about the job.
};

// A step takes time, and is answered by its own event or by Interruption.

struct Pause {
  Duration length{};
  bool is_between_looks = false;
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

/// Find the hosts, and supervise one attempt on them.
struct Attempt {
  bool rereads_hosts = false;
  Duration time_spent{};
  Roster roster;
};
struct AttemptEnded {
  Ending ending;
  bool was_signalled = false;  ///< tpurun has been told to stop meanwhile.
};
/// No supervisor could see the attempt through.
struct AttemptBroke {
  Finding cause;
  bool had_started = false;
};
struct HandedOver {
  bool was_asked = false;  ///< By `tpurun detach`.
};

struct Look {
  bool stops = false;  ///< Tell the replica to stop the job.
};
struct Seen {
  Sight sight = Sight::running;
  std::optional<Ending> ending;
  std::string trouble;  ///< Why the chief does not answer.
  /// If the hosts have begun another attempt by themselves: what came before it, and when it began.
  std::optional<History> history;
  Time origin{};
  bool was_stopped = false;
  std::optional<Stint> stint;  ///< Of an attempt whose chief is lost.
  bool has_parted = false;     ///< A chief that is lost has lost the others too, so `parting_lease` holds.
};

/// It is answered by HostFate.
struct AskFate {};

/// Store how a detached attempt ended, and clear its hosts. It is answered by Resumed.
struct KeepEnding {
  Ending ending;
};

struct Fetch {
  HostFiles files;
  Strings silent_hosts;         ///< There is no use in calling these.
  bool keeps_replaced = false;  ///< A local file is only replaced once it has been kept.
  bool is_last = false;         ///< No attempt follows, so each file is taken from wherever it survives.
  bool has_lost_host = false, has_checkpoint = false;
  HostFiles earlier;     ///< What earlier attempts have left on their hosts.
  Strings absent_hosts;  ///< Nor is there in calling these for that.
};
struct Fetched {
  std::optional<Finding> problem;
  HostFiles missed;      ///< The earlier ones and those of the silent hosts too, which are no `problem` yet.
  Strings silent_hosts;  ///< They have some of that, and do not answer.
  bool is_on_hosts = false;  ///< A host that answers has some of it.
  std::string needed_by;     ///< Another run, which `hooks.after` might rob of its hosts.
};

struct Interruption {
  int signal = 0;
  bool is_request = false;  ///< From `tpurun stop`.
  bool lets_go = false;     ///< Only leave the run as it is.
};

/// The last step, which has no answer.
struct Leave {
  int exit_code = 0;
  std::optional<Ending> ending;  ///< Nothing if the run goes on without this tpurun.
  bool has_detached = false;
  std::string error;
  bool is_held = false;  ///< It has its report, but `hooks.after` waits.
};

using Step = std::variant<Pause, RunHook, Attempt, Look, AskFate, KeepEnding, Fetch, Leave>;
using Event = std::variant<Resumed, HookEnded, AttemptEnded, AttemptBroke, HandedOver, Seen, HostFate,
                           Fetched, Interruption>;

// A note is written down or shown at once, before the step.

/// A verdict that a replica has made and logged.
struct Show {
  Verdict verdict;
};
/// The attempt is followed by another.
struct CloseAttempt {
  Ending ending;
};
struct WriteReport {
  Ending ending;
};
struct ForgetDetachment {};
struct StoreDetachment {};
/// The run is over but for its outputs. A later fetch gives it the job's own ending.
struct Owe {
  std::optional<Ending> ending;  ///< Nothing once it owes nothing.
  bool with_hook = false;
};
/// For `hooks.notify`.
struct Notify {
  enum class Of : uint8_t { restart, stall, end, unfetched };
  Of event = Of::end;
  std::string message;
  std::optional<Verdict> verdict;
};

using Note = std::variant<Notice, Decided, Show, History, CloseAttempt, WriteReport, ForgetDetachment,
                          StoreDetachment, Owe, Notify>;

struct Move {
  std::vector<Note> notes;
  Step step;
};

}  // namespace tpurun::run
