// What goes into the supervisor, and what comes out.
#pragma once

#include <variant>

#include "launcher/protocol/leases.h"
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
  bool is_handover = false;  ///< It only comes of the replica taking over.
  bool has_parted = false;   ///< The host has heard nothing either, so `parting_lease` holds.
};

/// A host is getting on before it has an agent. This is no FromAgent, because the replica counts those.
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

struct Requested {
  RunRequest request = RunRequest::stop;
};

/// A spare has been prepared, or is out of reach. `spare` indexes the plan's.
struct SpareChanged {
  int spare = 0;
  std::optional<Inventory> inventory;  ///< Nothing unless it is ready.
  std::string trouble;
  uint64_t set_up = 0;
};

using Event =
    std::variant<SpareChanged, FromAgent, LinkChanged, DialProgress, WasAway, Signalled, Requested, HostFate>;

struct Send {
  int host = 0;
  Order order;
};

/// The order lacks its variables, which come from the resolver, for the supervisor's layout.
struct Launch {
  int host = 0;
  Start order;
};

struct HangUp {
  int host = 0;
};

struct Notice {
  enum class Level : uint8_t { detail, progress, info, warning };
  Level level = Level::info;
  Finding finding;

  static Notice info(std::string message) { return {Level::info, {.message = std::move(message)}}; }
  static Notice warning(Problem kind, std::string message, std::string hint = {}) {
    return {Level::warning, {.kind = kind, .message = std::move(message), .hint = std::move(hint)}};
  }
};

using Say = std::function<void(const Notice&)>;

/// Ask the provider what has become of the hosts, and go on asking for this long while they seem well.
struct AskFate {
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
  std::string waits, straggler, maintenance;
  std::vector<std::pair<std::string, GpuUse>> gpus;  ///< With their hosts.

  RunRequest request() const { return what == Ask::For::stacks ? RunRequest::stacks : RunRequest::status; }
};

/// The hosts have stored a new checkpoint, or have learnt that it is whole.
struct CheckpointKept {
  int64_t number = 0;
  size_t files = 0;
  int64_t bytes = 0;
  Basis basis = Basis::rest;
  bool is_safe = false;
};

/// That checkpoint is in the bucket.
struct CheckpointUploaded {
  int64_t number = 0;
};

/// How the job ended is settled, though its processes may still have to be stopped.
struct Decided {
  Verdict verdict;
};

/// Nothing is left to wait for.
struct Over {};

using Action = std::variant<Send, Launch, HangUp, Notice, AskFate, NewChief, LiveStatus, CheckpointKept,
                            CheckpointUploaded, Decided, Over>;
using Actions = std::vector<Action>;

}  // namespace tpurun
