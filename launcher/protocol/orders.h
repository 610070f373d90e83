// What tpurun tells an agent. Both ends are always the same build, so there are no versions.
#pragma once

#include <variant>

#include "launcher/protocol/errands.h"
#include "launcher/protocol/ids.h"
#include "launcher/protocol/requests.h"

namespace tpurun {

struct Prepare {
  Workdir workdir;
  std::string activate;
  Strings environment;  ///< Replaces the agent's own unless it is empty.
  Slots slots;
  bool is_chief = false;
  bool expects_probes = false;
  int master_port = 0;
  Duration kill_timeout{}, grace{};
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
  bool may_detach = false, detaches = false, has_voter = false;
  Checkpoints checkpoints;
  std::string host_name;
  RunKey peer_key;
  bool is_first_attempt = false, is_spare = false;
  Strings settled_runs;
  bool is_scheduled = false;  ///< The agent is part of a Slurm step, so a SIGTERM goes to the workers too.
  WrittenFiles unfetched;     ///< What earlier attempts have written on this host, and tpurun has not got.
  std::vector<uint64_t> fetched;  ///< The fingerprints of what it has got, from any host.
  std::string metadata_host;      ///< If it is empty, the host finds out whether it has one.
  bool awaits_notices = false, needs_gpus = false;
  Duration time_spent{};  ///< By the run's earlier attempts.
  std::string ticket;     ///< With which the run has taken the host.
  uint64_t code = 0;
  std::vector<uint64_t> set_up;  ///< `setup` is left out if the host's Prepared::set_up is among these.
  bool freezes = false, is_warm = false;
  std::string cache_name;  ///< Of the job's compile caches; empty for none.
  std::vector<DataSet> data;
  std::optional<Strings> setup_inputs;
  std::string job_name;
  bool may_be_evicted = false;
  std::string awaited_setup;  ///< For a mere look: the `setup` that a run would begin with.
};

/// Try the chief's addresses, which are listed best first.
struct Probe {
  Strings addresses;
  int port = 0;
  std::string greeting;
  int second_port = 0;  ///< If there is one, an address must work for both.
};

struct TerminalShape {
  uint16_t rows = 0, columns = 0;
};

struct Start {
  TaskId task{};
  Command command;
  Variables variables;
  bool is_service = false;
  std::string awaited_line;  ///< A pattern; the first match is reported as a Milestone.
  int own_port = 0;  ///< A service is ready, and a TensorFlow task has arrived, once it listens there.
  std::vector<int> meeting_ports;
  int tpu_port = 0;       ///< A connection to this port is one to a TPU Node.
  uint64_t log_size = 0;  ///< What its log holds from earlier attempts.
  bool takes_input = false;
  std::string service;       ///< Its name, if it is one.
  std::string failing_line;  ///< A pattern.
  int world_size = 1;
  bool uses_caches = true;                ///< Not if the hosts' compile caches could not be made alike.
  std::optional<TerminalShape> terminal;  ///< Its stdin and stdout are one, since a person types into it.
};

/// To a spare: the workers that it is likely to get, for which it starts standbys.
struct ExpectWorkers {
  std::vector<Start> workers;
};

/// Add these hosts' compile caches to the host's own. It is answered by CachesTaken.
struct TakeCaches {
  std::vector<StoreAddress> sources;
  bool replaces = false;  ///< Where a file of one name differs, the source's wins.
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
    stacks,       ///< With native frames, for which a process is paused.
    status,
    glance,       ///< Stacks, taken from outside. Only a process that has been seen blocked is paused.
    last_stacks,  ///< For a job that is about to be ended. Where need be, its Pythons dump their own.
    notices,      ///< The metadata server is asked afresh.
    gpus,         ///< Whether they are all still there.
  };
  For what = For::logs;
};

/// To a task's Pythons that idle in their shutdown: say what holds you, or let go of it.
struct Nudge {
  TaskId task{};
  bool release = false;
};

/// To a line of a task; runtime/wire.h has the words.
struct Reply {
  TaskId task{};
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

// The next six are about checkpoints. Those with a step are answered by CheckpointDone.

/// Get what the folder lacks of that checkpoint, and change nothing in it yet.
struct GatherFiles {
  int step = 0;
  Checkpoint checkpoint;
  int seat = 0;
  std::vector<StoreAddress> sources;
  bool tolerates_loss = false;  ///< What cannot be had is only named.
};

/// Make the folder what has been gathered.
struct PlaceFiles {
  int step = 0;
  SavedFiles orphans;  ///< These are in no folder, so their copies are set aside.
};

/// Send a FolderView now, and whenever the folder has changed.
struct WatchSaves {
  Checkpoint checkpoint;  ///< What the folder has been made.
  int seat = 0;
  bool is_last = false;  ///< The workers have gone, so send one more.
};

/// Copy the seat's files as they are now into the store, and into that of the first `copies` targets that
/// take them.
struct KeepSave {
  int step = 0;
  bool only_looks = false;  ///< Another host copies the folder, which is shared.
  Strings skipped;          ///< Folders that another host has removed.
  int64_t save_bytes = 0;
  std::vector<StoreAddress> targets;
  int copies = 0;
};

/// Copy these files of a checkpoint to a spare that may soon need them. It has no answer.
struct SendFiles {
  SavedFiles files;
  StoreAddress target;
};

/// Store the checkpoint's list, and remove what neither it nor those that it keeps need.
struct NoteCheckpoint {
  int step = 0;
  Checkpoint checkpoint;
  std::vector<StoreAddress> spares;  ///< They are told too.
};

struct Survey {};

/// A request to a store of checkpoints, which launcher/checkpoint/requests.h has. It is answered by
/// FilesRead.
struct AskStore {
  StorePlace place;
  std::string request;
};

/// It is answered by Inventory.
struct InspectStore {
  StorePlace place;
  Strings exclude;
};

/// Remove what has been set aside. It is answered by Removed.
struct CleanStore {
  StorePlace place;
  bool with_copies = false;
};

/// The files that a run has written in its newest checkpoint. It is answered by StoredFiles.
struct ListStored {
  StorePlace place;
  std::string run_id;
};

/// A process that is no part of this run.
struct ForeignProcess {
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
  std::vector<ForeignProcess> processes;
  bool kill = false, stale_lock = false;
};

/// For the task that takes input. No bytes are the end of it.
struct Input {
  std::string bytes;
};

struct SyncListing {
  std::string bytes;  ///< Compressed.
  RunKey key;         ///< Empty if the host has no peers.
};
struct SyncBlock {
  std::string bytes;  ///< Compressed.
};
/// Get the wanted files from that host instead.
struct SyncRelay {
  int host = 0;
  PeerAddress address;
  Duration timeout{};
};

/// Serve the agent's own program to the hosts that lack it. It is answered by AgentOffered.
struct OfferAgent {};

/// Take what other hosts send to measure their links. It is answered by LinkOpened.
struct OpenLink {};

/// Send to that host for a moment. It is answered by LinkMeasured.
struct MeasureLink {
  PeerAddress to;
};

/// It is answered by Metadata.
struct ReadMetadata {
  std::string host;
};

/// Hold these tickets in the host's queue, and no others. It is answered by QueueSeen.
struct HoldTickets {
  std::string own;  ///< Tickets sort in the order in which they are served.
  Strings followers;
  bool waits = true;   ///< Otherwise it needs the host no more, unless it has taken it.
  bool takes = false;  ///< Take the host if it is free, or keep it.
};

/// It is answered by NetworkNamed.
struct NameNetwork {};

/// News of one connection of `ports`, in either direction.
struct PortData {
  uint32_t id = 0;
  int port = 0;  ///< It is a new one, to that port.
  std::string bytes;
  uint32_t written = 0;  ///< Of the bytes that the other end has sent.
  bool is_last = false, is_broken = false;
};

/// It is answered by Listed.
struct ListFiles {
  Workdir workdir;
  Strings patterns;
  std::string
      run_id;  ///< If there is one, only files are listed that this run's last attempt here has written.
};

/// Remove what an ended run has left on the host. It is answered by Removed.
struct RemoveRun {
  std::string run_id;
  std::string workdir;  ///< Empty unless it is that run's alone.
};

struct FileRange {
  std::string path;
  int64_t offset = 0, most = 0;
};

struct ReadFiles {
  std::vector<FileRange> ranges;
  std::string spool;  ///< Of a detached run. Its owner gets the request first.
  std::optional<RunRequest> request;
  bool remove_spool = false;  ///< Once it has no owner.
};

/// To the chief: run the replica, a copy of the supervisor that the Replicate keeps up to date.
struct StartReplica {
  std::string plan, run_id;
  int64_t started = 0;
  Duration origin{};
  bool begins = false;  ///< No tpurun has begun the attempt, so the replica starts its workers.
  HostFiles unfetched;
};
struct Replicate {
  std::string entries;
};
/// If tpurun falls silent from now on, report to the replica.
struct ReplicaAddress {
  int host = 0;
  Strings addresses;
  int port = 0;
  RunKey key;
  std::string spool;
  bool is_trial = false;  ///< Only once told to. Say in a ReplicaTried whether that would work.
};

/// How the others reach a voter.
struct VoterAddress {
  std::string name;
  PeerAddress address;
  int replica_port = 0;
  StoreAddress server;
};
/// Be a voter once tpurun has gone. Without voters, it takes that back.
struct JoinVoters {
  std::string plan;  ///< With the hosts as the spec lists them.
  std::string ledger, run_id;
  std::vector<VoterAddress> voters;
  size_t self = 0;
  std::string spool;  ///< Of the first round.
  int64_t started = 0;
  Time now{};  ///< Since the run began.
};
/// The same at once, for a host that has rebooted. It is answered by Gone, or else refused.
struct RejoinVoters {
  std::string invitation;  ///< Another voter's.
  size_t self = 0;
  std::string spool;
};

/// Keep a copy of the outputs and of the spool with the first of these hosts that takes it.
struct KeepCopies {
  std::vector<StoreAddress> targets;
  std::string run_id, host;
  RunKey key;
};

/// The next few of the run's hosts get that one's copies.
inline KeepCopies copying_for(const std::vector<VoterAddress>& hosts, size_t self, const std::string& run_id,
                              const RunKey& key) {
  KeepCopies order{{}, run_id, hosts[self].name, key};
  for (size_t i = 1; i < std::min<size_t>(hosts.size(), 4); ++i)
    order.targets.push_back(hosts[(self + i) % hosts.size()].server);
  return order;
}

/// Report to the replica from now on, and be a voter.
struct HandOver {};
/// From the replica: it has heard this many facts from tpurun, and wants those that follow.
struct ReplicaHeard {
  uint64_t reports_heard = 0;
};

/// From the replica: store how the attempt has ended, in case the chief cannot keep that or cannot be
/// reached.
struct KeepResult {
  std::string bytes;
};

/// End the attempt, and kill whatever is left of it. It is answered by Bye.
struct Quit {};
/// The same, and exit. It is answered by Gone.
struct Exit {
  std::string settled_run;  ///< Its copies of other hosts' files are no longer needed.
};

using Order =
    std::variant<Prepare, Probe, Start, Forward, Stop, Ask, Nudge, Reply, MpiShare, GatherFiles, PlaceFiles,
                 WatchSaves, KeepSave, SendFiles, NoteCheckpoint, TakeCaches, Errand, Quit, ExpectWorkers,
                 AskStore, InspectStore, CleanStore, ListStored, JoinVoters, Survey, Clear, Input,
                 SyncListing, SyncBlock, SyncRelay, OfferAgent, OpenLink, MeasureLink, ReadMetadata,
                 HoldTickets, NameNetwork, PortData, ReadFiles, ListFiles, RemoveRun, StartReplica, Replicate,
                 ReplicaAddress, HandOver, ReplicaHeard, KeepResult, RejoinVoters, KeepCopies, Exit>;
/// Whether it is one of the supervisor's, which come first in the list.
inline bool is_decision(const Order& order) { return order.index() <= Order(Quit{}).index(); }

}  // namespace tpurun
