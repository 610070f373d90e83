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
/// A worker's id is its rank; the services follow.
using TaskId = int;
inline constexpr TaskId kAllTasks = -1;
inline constexpr TaskId kPreparingTask = -2;
inline constexpr TaskId kHookTask = -3;
inline TaskId setup_task(int host) { return -4 - host; }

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

/// How long an agent that has lost tpurun has to find the stand-in.
inline Duration handover_lease(Duration host_timeout) {
  return kRedialLease + 3 * heartbeat_interval(host_timeout);
}
/// How far back an agent and the stand-in can pick up their conversation.
inline Duration backlog_length(Duration host_timeout) {
  return 2 * silence_lease(host_timeout) + 2 * handover_lease(host_timeout);
}
/// After this long without a supervisor, a host has no worker left.
inline Duration stopping_lease(const Plan& plan) {
  return silence_lease(plan.timeouts.host) + (plan.may_detach() ? handover_lease(plan.timeouts.host) : 0ms) +
         plan.timeouts.kill + 1s;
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
  std::vector<DeclaredOutput> outputs;
  std::string finish_file;
  Strings packages;  ///< Whose versions are wanted, as `command` would find them.
  Command command;
  Variables user_variables;
  int host = 0;
  std::string run_id;
  bool syncs = false;  ///< A SyncListing follows.
  std::string setup;
  Variables setup_variables;
  bool may_detach = false;
  bool is_scheduled = false;  ///< The agent is part of a Slurm step, so a SIGTERM goes to the workers too.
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
  bool is_service = false;
  std::string awaited_line;  ///< A pattern; the first match is reported as a Milestone.
  int own_port = 0;  ///< A service is ready, and a TensorFlow task has arrived, once it listens there.
  std::vector<int> meeting_ports;
  int tpu_port = 0;       ///< A connection to this port is one to a TPU Node.
  uint64_t log_size = 0;  ///< What its log holds from earlier attempts.
  bool takes_input = false;
};

struct Forward {
  int signal = 0;
};

struct Stop {
  TaskId task = kAllTasks;
  bool kill = false;
};

/// The answer follows everything that the agent knew when it was asked.
struct Ask {
  enum class For : uint8_t {
    logs,
    declared_files,
    saved_files,  ///< And the declared ones.
    stacks,       ///< This takes a signal, which can cut a sleep in C code short.
    status,
  };
  For what = For::logs;
};

/// To a task's Pythons that idle in their shutdown: say what holds you, or let go of it.
struct Nudge {
  TaskId task = 0;
  bool release = false;
};

/// To a line of a task; runtime/wire.h has the words.
struct Reply {
  TaskId task = 0;
  int line = 0;
  Strings fields;
};

struct MpiEntry {
  std::string key, value;
};

/// What all ranks had put before a barrier of MPI's start-up. The last part lets them through it.
struct MpiShare {
  std::vector<MpiEntry> entries;
  bool is_last = false;
};

struct Survey {};

/// A process that is no part of this run.
struct Stranger {
  int pid = 0;
  Duration started{};  ///< With the pid, it identifies the process for good.
  std::string user;
  bool is_own = false;  ///< It is this user's.
  std::string command;
  std::string device;  ///< "tpu" or "gpu", if it holds one.
};

inline constexpr const char* kLibtpuLock = "/tmp/libtpu_lockfile";

/// Signal these, and remove libtpu's lock if it is stale and the user's. It is answered like a Survey.
struct Clear {
  std::vector<Stranger> processes;
  bool kill = false, stale_lock = false;
};

/// For the task that takes input. No bytes are the end of it.
struct Input {
  std::string bytes;
};

// Both are compressed.
struct SyncListing {
  std::string bytes;
};
struct SyncBlock {
  std::string bytes;
};

struct FileRange {
  std::string path;
  int64_t offset = 0, most = 0;
};

struct Peek {
  std::vector<FileRange> ranges;
  std::string spool;  ///< Of a detached run, whose agent gets `signal` unless that is 0.
  int signal = 0;
  bool remove_spool = false;  ///< Once that agent has gone.
};

/// To the chief: keep a copy of the supervisor, which Journal feeds.
struct Shadow {
  std::string plan, run_id;
  int64_t started = 0;
  Duration origin{};
};
struct Journal {
  std::string entries;
};
/// If tpurun falls silent from now on, report to that copy.
struct Standby {
  int host = 0;
  std::string address;
  int port = 0;
  std::string secret, spool;
};
/// Do so now.
struct HandOver {};
/// From the stand-in: go on after this many facts.
struct Retell {
  uint64_t reports_heard = 0;
};

/// Kill whatever is left, and exit.
struct Quit {};

using Order =
    std::variant<Prepare, Probe, Start, Forward, Stop, Ask, Nudge, Reply, MpiShare, Quit, Survey, Clear,
                 Input, SyncListing, SyncBlock, Peek, Shadow, Journal, Standby, HandOver, Retell>;
/// Whether it is one of the supervisor's, which come first in the list.
inline bool is_decision(const Order& order) { return order.index() <= Order(Quit{}).index(); }

// Reports, from an agent to tpurun.

struct HostAddress {
  std::string interface, address;
};

struct DeviceUse {
  std::vector<Stranger> holders;
  std::string stale_lock_owner;  ///< Empty unless libtpu's lock file is there and nobody holds it.
  bool stale_lock_is_own = false;
};

struct Surveyed {
  Duration clock{};                                 ///< Since 1970.
  int64_t free_disk = -1, free_shared_memory = -1;  ///< Bytes; -1 when unknown.
  bool can_write = false;
  DeviceUse use;
  std::vector<Stranger> strays;  ///< What this user's dead runs have left.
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
  DeviceUse use;
  std::vector<Package> packages;  ///< Those of the wanted ones that are installed.
  std::string python_error;       ///< Why their versions could not be read.
  std::string spool;
  int stand_in_port = 0;
};

/// A step before the workers start has begun, or is getting on.
struct Preparing {
  std::string step;
  std::string progress;  ///< In the words of whoever takes the step.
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
  uint64_t offset = 0;  ///< In the task's log.
};

struct Status {
  int code = 0;
  int signal = 0;

  bool ok() const { return code == 0 && signal == 0; }
  int as_exit_code() const { return signal != 0 ? 128 + signal : code; }
};

enum class OutOfMemory : uint8_t { no, probably, certainly };

/// The task's command has exited; processes that it started may live on.
struct Exited {
  TaskId task = 0;
  Status status;
  bool stopped = false;     ///< It had been sent a Stop.
  std::string start_error;  ///< Why it could not be executed.
  std::string path;         ///< Its PATH, after status 127.
  std::string tail;         ///< The end of its output, after a failure.
  OutOfMemory out_of_memory = OutOfMemory::no;
  std::string piped_crash;  ///< After status 0: how its last Python failed, if that one wrote into a pipe.
};

/// A process that was at work after its task's command had exited has failed.
struct LeftoverFailed {
  TaskId task = 0;
  std::string name;
  Status status;
  std::string tail;
};

/// A Python's main program has ended, though the interpreter may live on.
struct PythonEnded {
  TaskId task = 0;
  int pid = 0;
  bool own = false;      ///< It is the task's command itself, and not a script's child.
  bool crashed = false;  ///< By an exception or a signal, and not by sys.exit.
  int code = 0;
  std::string error, tail;
};

/// A process that a launcher such as torchrun had started as one of its ranks has failed.
struct ChildFailed {
  TaskId task = 0;
  int pid = 0;
  int rank = 0;  ///< The launcher's number for it.
  Status status;
  std::string tail;
};

/// What an MPI program has told its process manager, or has failed to.
struct MpiCalled {
  enum class Kind : uint8_t {
    init,
    barrier,
    abort,
    vanished,  ///< It has gone between MPI_Init and MPI_Finalize.
    unserved,  ///< It speaks another protocol.
  };

  TaskId task = 0;
  Kind kind = Kind::init;
  int code = 0;
  std::vector<MpiEntry> entries;
  std::string tail;
};

/// The answer to a Nudge.
struct Held {
  TaskId task = 0;
  bool untimed = false;  ///< Every thread that matters waits on a lock, and nothing can wake it.
  std::string holder;
};

struct Milestone {
  enum class Kind : uint8_t {
    awaited,  ///< Its awaited line was printed, or a service's port is open.
    said_done,
    finish_file,
    imported_torch,
    uses_mesh,
    entered_rendezvous,
    left_rendezvous,
    ignores_stop,
    loaded_mpi,
  };
  TaskId task = 0;
  Kind kind = Kind::awaited;
};

struct ProcessView {
  int pid = 0, parent = 0;
  std::string name;
  bool busy = false;
  bool has_worked = false;  ///< Over its life, more than starting up takes.
  bool disk_wait = false, suspended = false;
  bool unseen = false;   ///< Its work goes on where the agent cannot look.
  bool engaged = false;  ///< It holds an accelerator, or is in the rendezvous.
  bool main_ended = false;
  bool idle_since_mesh_line = false;
  int peer_group = 0;  ///< Equal for siblings that were started together; 0 if it never had any.
  int peers_succeeded = 0, peers_failed = 0;
  int peers_unaccounted = 0;  ///< Gone, with a status that only their parent saw.

  bool operator==(const ProcessView&) const = default;
};

/// What a task is doing. It is sent whenever that changes, and holds until the next one.
struct Activity {
  TaskId task = 0;
  std::vector<ProcessView> processes;  ///< Parents before their children.
  bool after_exit = false;             ///< Measured since the command exited.
  bool talking = false;
  bool printing = false;  ///< Something other than known waiting lines, or it is blocked on tpurun's pipe.
  bool beating = false;
  bool listening = false, connected = false;  ///< On the rendezvous ports.
  int listening_port = 0;

  bool operator==(const Activity&) const = default;
};

/// What a process has said on one of its lines; with no fields, it has hung up.
struct Called {
  TaskId task = 0;
  int line = 0;
  Strings fields;
};

/// Every accelerator that the task has been seen with.
struct Opened {
  TaskId task = 0;
  std::string device;  ///< "tpu" or "gpu".
  Strings files;
};

/// JAX has chosen its platform.
struct Backend {
  TaskId task = 0;
  std::string platform;
  int process_index = 0;
};

/// The task has logged a line that reads like a failure to find its device.
struct Noise {
  TaskId task = 0;
  std::string fragment;
};

struct ProcessStack {
  int pid = 0, parent = 0;
  std::string name;
  char state = 'S';
  std::string wait_channel;
  std::string python;  ///< As faulthandler prints it.
};

struct TaskAnswer {
  TaskId task = 0;
  std::string tail;
  bool dumping_core = false;
  std::vector<ProcessStack> stacks;
  // For the status, where `tail` is the last line.
  int cpu_percent = 0;
  int64_t memory_bytes = 0;
  std::string step;
  Duration tail_age{};
};

/// In order of precedence between hosts.
enum class FileState : uint8_t { missing, stale, written, open };

/// A file of one of the declared outputs that this attempt has written and closed.
struct WrittenFile {
  int output = 0;
  std::string name, path;  ///< As the output's pattern names it, and in full.
  int64_t size = 0, modified = 0;
  uint64_t inode = 0;
  uint32_t mode = 0;
};
/// A list that is longer has been cut.
inline constexpr size_t kMostWrittenFiles = 30'000;

struct Answer {
  Ask::For what = Ask::For::logs;
  std::vector<TaskAnswer> tasks;
  std::vector<FileState> outputs;
  FileState finish_file = FileState::missing;
  Strings saved_files;  ///< The newest first.
  std::vector<WrittenFile> written;
};

/// No process of the task is left, and all its output has been sent.
struct Emptied {
  TaskId task = 0;
};

/// The agent stops its workers without having been told to.
struct Leaving {
  std::string reason;
};

/// The scheduler has sent SIGTERM to the agent and its workers.
struct Cancelled {};

struct Bye {
  Strings survivors;  ///< Processes that SIGKILL did not end.
  std::vector<WrittenFile> written;
};

struct InputTaken {};

struct SyncWanted {
  std::vector<uint32_t> files;  ///< Indices into the listing.
  Strings kept;
  uint32_t removed = 0;
  bool is_first = false;
};
struct SyncTaken {};

struct FileChunk {
  std::string error, bytes;
  int64_t size = 0, modified = 0;  ///< Of the whole file.
};
struct Peeked {
  std::vector<FileChunk> chunks;
  bool is_live = false;  ///< The spool's agent still runs.
};

using Report = std::variant<Preparing, Prepared, Refused, Probed, Started, Exited, LeftoverFailed,
                            PythonEnded, ChildFailed, MpiCalled, Held, Milestone, Activity, Called, Opened,
                            Backend, Noise, Answer, Emptied, Leaving, Cancelled, Bye, Output, Surveyed,
                            InputTaken, SyncWanted, SyncTaken, Peeked>;
/// Whether it is one for the supervisor, which come first in the list.
inline bool is_fact(const Report& report) { return report.index() <= Report(Bye{}).index(); }

}  // namespace tpurun
