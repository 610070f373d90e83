// What goes into the supervisor, and what comes out.
#pragma once

#include <variant>

#include "launcher/protocol/link_state.h"
#include "launcher/protocol/reports.h"
#include "launcher/supervisor/verdict.h"

namespace tpurun {

struct FromAgent {
  int host = 0;
  Report report;
};

struct LinkChanged {
  int host = 0;
  LinkState state = LinkState::up;
  std::string kind, reason, hint;
};

/// The kind of a change that only comes of a new supervisor taking over.
inline constexpr const char* kHandingOver = "handing-over";

/// tpurun itself did not run for this long.
struct WasAway {
  Duration length{};
};

/// tpurun itself was sent a signal.
struct Signalled {
  int signal = 0;
};

/// What has become of the job's TPU.
struct CloudAnswered {
  std::string
      kind;  ///< preempted, maintenance, tpu-stopped or tpu-deleted; empty if nothing is known to be wrong.
  std::string message, hint;
};

using Event = std::variant<FromAgent, LinkChanged, WasAway, Signalled, CloudAnswered>;

struct Send {
  int host = 0;
  Order order;
};

/// The order lacks its variables, which come from the resolver, for the supervisor's layout.
struct Launch {
  int host = 0;
  Start order;
  std::string service;  ///< Its name, if it is one.
};

struct HangUp {
  int host = 0;
};

struct Notice {
  enum class Level : uint8_t { detail, progress, info, warning };
  Level level = Level::info;
  Finding finding;
};

/// Find out what has become of the TPU, and go on asking for this long while it seems well.
struct AskCloud {
  Duration persistence{};
};

/// From now on this rank is the chief.
struct NewChief {
  TaskId task = 0;
};

/// The answer to `tpurun status` or `tpurun stacks`.
struct Glance {
  Ask::For what = Ask::For::status;
  std::vector<TaskAnswer> workers;
  Strings stacks;
  std::string waits;
};

/// How the job ended is settled, though its processes may still have to be stopped.
struct Decided {
  Verdict verdict;
};

/// Nothing is left to wait for.
struct Done {};

using Action = std::variant<Send, Launch, HangUp, Notice, AskCloud, NewChief, Glance, Decided, Done>;
using Actions = std::vector<Action>;

}  // namespace tpurun
