// What tpurun and an agent say to each other. Both ends are always the same build, so there are no versions.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/text.h"
#include "base/time.h"
#include "resolver/plan/plan.h"

namespace tpurun {

/// A task is a command that an agent runs, with every process that descends from it.
/// A worker's id is its rank.
using TaskId = int;
inline constexpr TaskId kAllTasks = -1;
inline constexpr TaskId kActivateTask = -2;

/// A closed link must be redialled within this time, or the agent stops its workers.
inline constexpr Duration kRedialLease = 5s;

inline Duration heartbeat_interval(Duration host_timeout) {
  return std::min<Duration>(1s, std::max<Duration>(host_timeout / 8, 10ms));
}

/// How long after the last word a link counts as lost. The silence may have begun a heartbeat after that
/// word, and it takes a moment to get through again.
inline Duration silence_lease(Duration host_timeout) {
  return host_timeout + 3 * heartbeat_interval(host_timeout);
}

// Orders, from tpurun to an agent.

struct Prepare {
  Workdir workdir;
  std::string activate;
  Strings environment;  ///< Replaces the agent's own unless it is empty.
  Slots slots;
  bool is_chief = false;
  bool expects_probes = false;
  int master_port = 0;
  Duration kill_timeout{};
};

/// Try the chief's addresses, which are listed best first.
struct Probe {
  Strings addresses;
  int port = 0;
  std::string greeting;
};

struct Start {
  TaskId task = 0;
  Command command;
  Variables variables;
};

struct Forward {
  int signal = 0;
};

struct Stop {
  TaskId task = kAllTasks;
  bool kill = false;
};

/// Asks for a Pong, which thus follows everything that the agent knew when it was asked.
struct Ping {};

/// Kill whatever is left, and exit.
struct Quit {};

using Order = std::variant<Prepare, Probe, Start, Forward, Stop, Ping, Quit>;

// Reports, from an agent to tpurun.

struct HostAddress {
  std::string interface, address;
};

struct Prepared {
  std::string network;  ///< Equal for hosts that share a network stack.
  std::vector<HostAddress> addresses;
  int workers = 0, cpus = 0, gpus = 0, chips = 0;
  int master_port = 0, coordinator_port = 0;
  std::vector<int> worker_ports;
  std::string greeting;  ///< What the chief answers a probe with.
  std::string workdir;
  bool workdir_missing = false;
};

/// The host cannot take part.
struct Refused {
  std::string kind, reason, hint;
  std::string output;
};

struct Route {
  std::string to;
  std::string from, interface;  ///< Empty if it did not work.
  std::string error;
};

struct Probed {
  std::vector<Route> routes;
};

struct Started {
  TaskId task = 0;
  int pid = 0;
};

enum class Stream : uint8_t { out, err };

struct Output {
  TaskId task = 0;
  Stream stream = Stream::out;
  std::string bytes;
};

struct Status {
  int code = 0;
  int signal = 0;

  bool ok() const { return code == 0 && signal == 0; }
  int as_exit_code() const { return signal != 0 ? 128 + signal : code; }
};

/// The task's command has exited; processes that it started may live on.
struct Exited {
  TaskId task = 0;
  Status status;
  bool stopped = false;     ///< It had been sent a Stop.
  std::string start_error;  ///< Why it could not be executed.
  std::string path;         ///< Its PATH, after status 127.
  std::string tail;         ///< The end of its output, after a failure.
};

/// No process of the task is left, and all its output has been sent.
struct Emptied {
  TaskId task = 0;
};

struct Pong {};

/// The agent stops its workers without having been told to.
struct Leaving {
  std::string reason;
};

struct Bye {
  Strings survivors;  ///< Processes that SIGKILL did not end.
};

using Report = std::variant<Prepared, Refused, Probed, Started, Output, Exited, Emptied, Pong, Leaving, Bye>;

}  // namespace tpurun
