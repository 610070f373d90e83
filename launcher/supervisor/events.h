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
  Problem kind = Problem::none;
  std::string reason, hint;
  bool is_handover = false;  ///< It only comes of the deputy taking over.
};

/// A host is getting on before it has an agent. This is no FromAgent, because the deputy counts those.
struct DialProgress {
  int host = 0;
  std::string step, progress;
};

/// tpurun itself did not run for this long.
struct WasAway {
  Duration length{};
};

/// tpurun itself was sent a signal.
struct Signalled {
  int signal = 0;
};

using Event = std::variant<FromAgent, LinkChanged, DialProgress, WasAway, Signalled, CloudAnswered>;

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
  TaskId task{};
};

/// The answer to `tpurun status` or `tpurun stacks`.
struct LiveStatus {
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
struct Over {};

using Action = std::variant<Send, Launch, HangUp, Notice, AskCloud, NewChief, LiveStatus, Decided, Over>;
using Actions = std::vector<Action>;

}  // namespace tpurun
