// What an agent tells tpurun.
#pragma once

#include "base/problem.h"
#include "launcher/protocol/collectives.h"
#include "launcher/protocol/orders.h"

namespace tpurun {

struct HostAddress {
  std::string interface, address;
};

struct DeviceUse {
  std::vector<ForeignProcess> holders;
  std::string stale_lock_owner;  ///< Empty unless libtpu's lock file is there and nobody holds it.
  bool stale_lock_is_own = false;
};

struct Surveyed {
  Duration clock{};                                 ///< Since 1970.
  int64_t free_disk = -1, free_shared_memory = -1;  ///< Bytes; -1 when unknown.
  bool can_write = false;
  DeviceUse use;
  std::vector<ForeignProcess> strays;  ///< What this user's dead runs have left.
};

/// What a Google VM's metadata server says.
struct Metadata {
  bool is_there = false;
  Problem notice = Problem::none;   ///< `preempted` or `maintenance`: the VM is about to stop.
  std::string planned_maintenance;  ///< When it begins.
  SliceFacts slice;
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
  std::string tools_error;        ///< Why the workers' tools are not all there.
  std::string spool;
  int replica_port = 0, voter_port = 0;
  Inventory inventory;
  Strings recovered;  ///< The names of those unfetched files of earlier attempts that are still here.
  Metadata metadata;
  std::string crlf_script;    ///< One that the command names, and whose lines end as on Windows.
  uint64_t set_up = 0;        ///< It stands for this boot, this code and this `setup`, if there is one.
  uint64_t caches = 0;        ///< Equal for hosts whose compile caches are alike, and 0 for empty ones.
  bool awaits_setup = false;  ///< Prepare::awaited_setup has never succeeded here.
};

struct CachesTaken {
  uint64_t caches = 0;
  StoreAddress server;
  std::string trouble;
};

/// Whether a worker has started warm, or why it has not.
struct Warmth {
  TaskId task{};
  std::string text;
};

/// A step before the workers start has begun, or is getting on.
struct Preparing {
  std::string step;
  std::string progress;  ///< In the words of whoever takes the step.
};

/// The host cannot take part.
struct Refused {
  Problem kind = Problem::none;
  std::string reason, hint;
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
  TaskId task{};
  int pid = 0;
};

enum class Stream : uint8_t { out, err };

struct Output {
  TaskId task{};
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

/// How a process stands to a `done`, which speaks only for the process that said it and for those below it.
enum class Done : uint8_t {
  no,
  above,  ///< One of its descendants has said it.
  yes,    ///< It has said it, or one of its ancestors has.
};

/// The task's command has exited; processes that it started may live on.
struct Exited {
  TaskId task{};
  Status status;
  bool stopped = false;     ///< It had been sent a Stop.
  std::string start_error;  ///< Why it could not be executed.
  std::string path;         ///< Its PATH, after status 127.
  std::string tail;         ///< The end of its output, after a failure.
  bool is_out_of_memory = false;
  std::string piped_crash;  ///< After status 0: how its last Python failed, if that one wrote into a pipe.
  Done done = Done::no;
  /// Since a descendant that had said `done` ended, another process has started. Or a Python that never said
  /// it has been killed.
  bool has_other_work = false;
  int mesh_lines = 0;
  std::string shared_memory;  ///< After a bus error, as in "63 MiB of 64 MiB".
};

/// A process that had said `done`, and is not the task's command, has ended.
struct DoneEnded {
  TaskId task{};
  Status status;
  Duration lifetime{};
};

/// A process that outlived its task's command has failed.
struct LeftoverFailed {
  TaskId task{};
  std::string name;
  Status status;
  std::string tail;
  Done done = Done::no;
  bool is_helper = false;  ///< It ran beside the script's main program, and did not crash long after that.
};

/// A Python's main program has ended, though the interpreter may live on.
struct PythonEnded {
  TaskId task{};
  int pid = 0;
  bool own = false;      ///< It is the task's command itself, and not a script's child.
  bool crashed = false;  ///< By an exception or a signal, and not by sys.exit.
  int code = 0;
  std::string error, tail;
  Done done = Done::no;
  bool relays = false;  ///< Its exception only says that a child has failed, as CalledProcessError does.
  bool in_background = false;  ///< A script started it with `&`, and has not sent it SIGTERM.
  bool is_handled = false;     ///< The script's text shows that it goes on after this failure.
};

/// A task of a process pool has raised an exception, and the program has not dealt with it.
struct PoolFailed {
  TaskId task{};
  int pid = 0;                   ///< Of the pool's owner.
  std::string error, traceback;  ///< Empty once the program has dealt with it.
  bool is_awaited = false;       ///< The owner waits for the pool.
};

/// A process that a launcher such as torchrun had started as one of its ranks has failed.
struct ChildFailed {
  TaskId task{};
  int pid = 0;
  int rank = 0;  ///< The launcher's number for it.
  Status status;
  std::string tail;
  Done done = Done::no;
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

  TaskId task{};
  Kind kind = Kind::init;
  int code = 0;
  std::vector<MpiEntry> entries;
  std::string tail;
  Done done = Done::no;
};

/// The answer to a Nudge.
struct Held {
  TaskId task{};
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
    terminated,         ///< A process outside the job has sent it SIGTERM, and it has handled that.
    needs_shared_disk,  ///< It has begun a save in the checkpoint folder that only works on one.
    lacks_hook,         ///< It runs a Python in which the hook has not loaded.
    lost_pool_process,  ///< A signal has ended one in the middle of a task, and its pool lives on.
    stepped,            ///< It has sent a heartbeat, or PyTorch has made its first backward pass.
    counted_step,       ///< It has printed a line that counts steps.
    stands_alone,       ///< It runs `torchrun --standalone`.
  };
  TaskId task{};
  Kind kind = Kind::awaited;
};

/// What a thread is blocked on.
enum class Wait : uint8_t {
  unknown,  ///< Anything else, or it runs, or nobody has looked.
  timer,
  lock,  ///< With no timeout. A wait for a signal counts too.
  timed_lock,
  child,
  pipe,
  events,  ///< In poll, accept or their like.
};
inline bool is_on_lock(Wait wait) { return wait == Wait::lock || wait == Wait::timed_lock; }

/// What the hook has said of a Python.
enum class Python : uint8_t {
  none,
  program,  ///< No other Python of the task has started it.
  child,
  helper,  ///< One of multiprocessing's own, which ends with the processes that it serves.
};

struct ProcessView {
  int pid = 0, parent = 0;
  std::string name;
  bool is_shell = false;  ///< A script has its own name, so the name does not tell.
  bool is_monitor = false;
  bool busy = false;
  bool polls = false;       ///< It is only busy by the CPU time of other threads than its main one.
  bool spins = false;       ///< That takes half a core or more.
  bool has_worked = false;  ///< Over its life, more than starting up takes.
  bool disk_wait = false, suspended = false;
  bool unseen = false;   ///< Its work goes on where the agent cannot look.
  bool engaged = false;  ///< It holds an accelerator, or is in the rendezvous.
  bool main_ended = false;
  Python python = Python::none;
  Done done = Done::no;
  bool idle_since_mesh_line = false;
  bool in_mesh_call = false;   ///< The hook has seen it enter a mesh rendezvous, and not return.
  bool rests_in_pool = false;  ///< It belongs to a process pool, and has no task.
  bool is_helper = false;      ///< It is in the background, and a main program has run beside it.
  // The next five are only looked at once some of the task's work may be over.
  Wait wait = Wait::unknown;  ///< Of its main thread.
  bool cannot_wake = false;   ///< Each of its threads waits for a lock, a child or a pipe, with no timeout.
  bool only_serves = false;   ///< It is a known server, or nothing but a caller can wake it.
  bool listens = false;
  bool calls_out = false;  ///< It has a TCP connection that it did not accept.
  int peer_group = 0;      ///< Equal for siblings that were started together; 0 if it never had any.
  int peers_succeeded = 0, peers_failed = 0;
  int peers_unaccounted = 0;  ///< Gone, with a status that only their parent saw.

  bool operator==(const ProcessView&) const = default;
};

/// What a task is doing. It is sent whenever that changes, and holds until the next one.
struct Activity {
  TaskId task{};
  std::vector<ProcessView> processes;  ///< Parents before their children.
  bool after_exit = false;             ///< Measured since the command exited.
  bool talking = false;
  bool has_news = false;  ///< Its program has new output, wherever that goes, or is blocked on tpurun's pipe.
  bool chatters = false;  ///< A bystander has gone on printing as it did while the program was at work.
  bool repeating = false;  ///< It has printed an earlier line again, and no retry message.
  bool beating = false;
  bool listening = false, connected = false;  ///< On the rendezvous ports.
  int listening_port = 0;
  int mesh_lines = 0;

  bool operator==(const Activity&) const = default;
};

/// What a process has said on one of its lines; with no fields, it has hung up.
struct Called {
  TaskId task{};
  int line = 0;
  Strings fields;
};

/// Every accelerator that the task has been seen with.
struct Opened {
  TaskId task{};
  std::string device;  ///< "tpu" or "gpu".
  Strings files;
};

/// JAX has chosen its platform.
struct Backend {
  TaskId task{};
  std::string platform;
  int process_index = 0;
};

/// The task has logged a line that reads like a failure to find its device.
struct Noise {
  TaskId task{};
  std::string fragment;
};

/// The task has printed a line that `fail.line` matches.
struct FailingLine {
  TaskId task{};
  std::string line;
};

struct Frame {
  std::string path;
  int line = 0;
  std::string function;
  bool operator==(const Frame&) const = default;
};

/// The innermost call comes first.
struct ThreadStack {
  std::string name;
  std::vector<Frame> frames;  ///< Python's.
  Strings native;             ///< The functions below those, where they matter.
};

struct ProcessStack {
  int pid = 0, parent = 0;
  std::string name;
  char state = 'S';
  std::string wait_channel;
  std::vector<ThreadStack> threads;  ///< The main one first.
  Wait wait = Wait::unknown;
  std::string trouble;      ///< Why it has no threads, though it should.
  std::optional<int> peer;  ///< Of the send or receive that it is in.
  bool is_python = false, is_busy = false, polls = false, has_accelerator = false;
  bool is_beside = false;  ///< It is a monitor, or the script does not wait for it.
  /// Since its main thread last ran, and since another of its threads last wrote or sent anything.
  Duration main_rested_for{}, others_quiet_for = kNever;
  int64_t memory_bytes = 0;
  uint64_t all_bytes = 0;     ///< That it has moved.
  uint64_t python_bytes = 0;  ///< That its Python threads have read or written.
};

struct TaskAnswer {
  TaskId task{};
  std::string tail;
  bool dumping_core = false;
  std::vector<ProcessStack> stacks;
  std::string repeated_line;  ///< If its latest output only repeats itself.
  // For the status, where `tail` is the last line.
  int cpu_percent = 0;
  int64_t memory_bytes = 0;
  std::string step;
  Duration tail_age{};
  std::optional<Duration> time_left;
  std::optional<double> collectives_per_second;
  uint64_t repeated_bytes = 0;  ///< Of all its output.
  Duration chatter_age = kNever;
};

/// In order of precedence between hosts.
enum class FileState : uint8_t {
  missing,
  stale,
  written,
  unfinished,  ///< Its writer was cut short, and not by tpurun.
  open,        ///< Or it was when tpurun stopped its writer.
};

/// The outputs so far, so that they can be named if the host is lost. A long list is cut.
struct Wrote {
  WrittenFiles files;
};

struct GpuUse {
  int index = 0;
  std::optional<int> percent;
  int64_t memory_bytes = 0, total_bytes = 0;
  std::optional<int> memory_percent;  ///< Of the time, in which its memory was read or written.
};

struct Answer {
  Ask::For what = Ask::For::logs;
  std::vector<TaskAnswer> tasks;
  std::vector<FileState> outputs;
  FileState finish_file = FileState::missing;
  Strings saved_files;  ///< The newest first.
  WrittenFiles written;
  std::vector<GpuUse> gpus;
  std::string gpu_trouble;  ///< What nvidia-smi says as it fails.
};

/// No process of the task is left, and all its output has been sent.
struct Emptied {
  TaskId task{};
};

/// A long copy is getting on.
struct CheckpointMoves {};
struct CheckpointDone {
  enum class How : uint8_t { done, changed, lacking, failed };
  int step = 0;
  How how = How::done;
  std::string trouble;
  // After KeepSave.
  FolderView view;         ///< What it has copied, with the hashes.
  SavedFiles inherited;    ///< The same for the seat's files of earlier attempts.
  bool is_stored = false;  ///< In the host's own store.
  Strings holders;         ///< The targets that took them.
  // After GatherFiles.
  Strings missing;
  bool lacks_room = false;  ///< So it has only taken its own files.
  // After PlaceFiles.
  Strings set_aside;  ///< The files that it has moved to `aside_folder`.
  std::string aside_folder;
};

/// The agent stops its workers without having been told to.
struct Leaving {
  std::string reason;
};

/// The scheduler has sent SIGTERM to the agent and its workers.
struct Cancelled {};

/// The attempt is over on this host.
struct Bye {
  Strings survivors;                    ///< Processes that SIGKILL did not end.
  std::optional<WrittenFiles> written;  ///< Nothing if the disk did not answer in time.
};

/// The agent's last word: it exits, or goes on without tpurun.
struct Gone {};

/// To the replica, from a host that `tpurun stop` has reached.
struct StopAsked {
  RunRequest request = RunRequest::stop;
};

struct InputTaken {};

struct ReplicaTried {
  std::string trouble;
};

/// It comes a second time if a relay has failed.
struct SyncWanted {
  std::vector<uint32_t> files;  ///< Indices into the listing.
  int64_t offset = 0;           ///< How much of the first is here already.
  Strings kept;
  uint32_t removed = 0;
  bool is_first = false;
  bool is_origin = false;  ///< The work folder is the very folder that is synced.
  PeerAddress relay;  ///< Where other hosts can get the files from this one; its port is 0 if they cannot.
};
struct SyncTaken {};
struct Synced {
  std::string folder;
  Strings replaced;  ///< The host's own files, which are now in `replaced_folder`.
  std::string replaced_folder;
  Strings dangling_links;
};

struct AgentOffered {
  PeerAddress address;
};

struct LinkOpened {
  PeerAddress address;
};

struct LinkMeasured {
  std::string trouble;
  int64_t bytes_per_second = 0, round_trip_microseconds = 0;
};

struct QueueSeen {
  Strings ahead;  ///< The tickets of the run that has the host, and of those that have waited longer.
  bool is_taken = false;
  std::string trouble;
};

struct NetworkNamed {
  std::string name;
};

struct Listed {
  WrittenFiles files;
};
/// A file of a checkpoint, or another host's output, of which this host may have a copy.
struct StoredFile {
  WrittenFile file;    ///< Its `path` is where this host has it.
  std::string writer;  ///< A host.
  uint64_t hash = 0;
  CheckpointId checkpoint;
  bool is_output = false;  ///< Then its list is of its writer alone.
};
struct StoredFiles {
  std::vector<StoredFile> files;
};
struct Removed {
  std::string error;
  bool is_live = false;  ///< Then nothing was removed.
  int64_t bytes = 0;
};

struct FileChunk {
  std::string error, bytes;
  int64_t size = 0, modified = 0;  ///< Of the whole file.
};
struct FilesRead {
  std::vector<FileChunk> chunks;
  bool is_live = false;  ///< The spool has an owner.
  std::optional<std::string> reply;
};

using Report =
    std::variant<Preparing, Prepared, Refused, Probed, Started, Exited, DoneEnded, LeftoverFailed,
                 PythonEnded, PoolFailed, ChildFailed, MpiCalled, Held, Milestone, Activity, Called, Opened,
                 Backend, Noise, FailingLine, Recorded, Arrivals, Wrote, Answer, Emptied, FolderView,
                 CheckpointMoves, CheckpointDone, ErrandMoves, ErrandDone, CachesTaken, Warmth, Leaving,
                 Cancelled, Metadata, StopAsked, Bye, Gone, Output, Surveyed, InputTaken, ReplicaTried,
                 SyncWanted, SyncTaken, Synced, AgentOffered, FilesRead, Listed, StoredFiles, Inventory,
                 Removed, LinkOpened, LinkMeasured, QueueSeen, NetworkNamed, PortData>;
/// Whether it is one for the supervisor, which come first in the list.
inline bool is_fact(const Report& report) { return report.index() <= Report(Bye{}).index(); }

}  // namespace tpurun
