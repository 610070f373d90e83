// What to run, where and under which limits: the resolver's result and the launcher's input.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "resolver/plan/schedulers.h"
#include "resolver/plan/tpu.h"

namespace tpurun {

inline constexpr size_t kMostHosts = 65'536;
inline constexpr int kMostRanks = 1'048'576;

/// Either a shell string or a list that is executed as it is.
struct Command {
  std::string shell;
  std::vector<std::string> arguments;

  bool empty() const { return shell.empty() && arguments.empty(); }
};

struct Variable {
  enum class Mode : uint8_t {
    literal,
    expanded,  ///< $VAR and ${VAR} are replaced on the host.
    fallback,  ///< A value that the host already has is kept.
    file,      ///< The variable names a file that holds the value.
  };
  std::string name, value;
  Mode mode = Mode::literal;
};
using Variables = std::vector<Variable>;

/// How many workers a host runs: a number, or so many for each of its devices.
struct Slots {
  enum class Per : uint8_t { host, cpu, gpu, chip };
  Per per = Per::host;
  int count = 1;
};

enum class HostKeys : uint8_t { accept_new, strict, off };

/// What a cloud has said about logging in to one of its VMs.
struct CloudLogin {
  std::string host_key_alias;          ///< Its name in known_hosts, since its address passes from VM to VM.
  std::vector<std::string> host_keys;  ///< Each as "TYPE BASE64".
  std::vector<std::string> known_hosts_files;  ///< New keys go to the first.
  std::string proxy_command;
  std::string key_hint, unreachable_hint;
};

/// What is left empty comes from ssh's own configuration.
struct Login {
  std::string username;
  std::optional<int> port;
  std::string key_file, jump;
  std::optional<HostKeys> host_keys;
  CloudLogin cloud;
};

/// A host's part in a TensorFlow cluster.
enum class Role : uint8_t { worker, chief, ps, evaluator };

struct Host {
  std::string name;  ///< As the user gave it; unique in the plan.
  std::string address;
  Login login;
  Slots slots;
  Variables env;
  std::string activate;
  Role role = Role::worker;
  std::optional<PodPlace> pod_place;
  int seat = 0;  ///< The index of the spec's host whose part it has in this attempt.
  bool is_absent =
      false;  ///< It is not waited for: it did not answer last time, or Google says that it is down.

  bool trains() const { return role == Role::worker || role == Role::chief; }
};

struct Transport {
  enum class Kind : uint8_t { automatic, local, libssh2, openssh, command, srun, pods };
  Kind kind = Kind::automatic;
  std::vector<std::string> command;
  std::string job;  ///< For srun, the allocation, unless tpurun runs inside it.
  Pods pods;
};

struct Container {
  std::string image;   ///< Empty for none.
  std::string engine;  ///< Empty for whichever a host has.
  std::vector<std::string> arguments;
  bool sudo = false;
};

/// Who starts the processes that train. Any other than tpurun is the command, and runs once on a host.
enum class Launcher : uint8_t { tpurun, torchrun, accelerate, deepspeed, mpirun };
inline constexpr const char* kStandaloneWarning = "with --standalone, `torchrun` trains alone on each host";

/// In a path, it stands for the run's id.
inline constexpr const char* kRunMark = "{run}";

struct Workdir {
  std::string path;
  bool required = false;  ///< Otherwise a host that lacks it uses the home folder.
  bool is_made = false;   ///< tpurun makes it where it is missing.
  /// For the default work folder, the synced folder here. Projects of one name are told apart by it.
  std::string project;
};

struct Timeouts {
  using Duration = std::chrono::milliseconds;
  Duration connect = std::chrono::seconds(30);
  Duration host = std::chrono::seconds(60);
  std::optional<Duration> job;
  Duration kill = std::chrono::seconds(10);
  Duration grace = std::chrono::seconds(60);
  std::optional<Duration> rendezvous = std::chrono::minutes(10);
  std::optional<Duration> stall = std::chrono::minutes(15);
  std::optional<Duration> silence;
  std::optional<Duration> collective;
};

struct Finish {
  enum class When : uint8_t { automatic, all, chief };
  When when = When::automatic;
  std::string file, line;
  std::chrono::milliseconds linger = std::chrono::seconds(30);
  std::chrono::milliseconds limit = std::chrono::minutes(15);
};

/// Whose variables are set. Under `auto` it is those of all that do no harm together.
struct Frameworks {
  bool automatic = true;
  bool torch = false, xla = false, jax = false, tensorflow = false, mpi = false;

  bool any() const { return automatic || torch || xla || jax || tensorflow || mpi; }
};

struct Service {
  std::string name;
  Command command;
  std::vector<int> hosts;  ///< Indices into the plan's.
  int ready_port = 0;
  std::string ready_line;
};

struct DeclaredOutput {
  std::string pattern;
  bool fetch = true;
  std::string
      to;  ///< The folder here, or the bucket, that stands for the work folder; empty for `local_folder`.
};

inline constexpr size_t kMostDataFiles = 500'000;

struct DataSet {
  std::string from;  ///< A folder here, or a bucket's prefix.
  std::string to;    ///< Within the work folder.
  // Once the hosts have it.
  uint64_t version = 0, hash = 0;
  int64_t files = 0, bytes = 0;
};

/// Something here that a sync does not send.
struct LeftOut {
  std::string path;
  std::string rule;  ///< As in "`*.csv` in .gitignore".
};

struct Sync {
  std::string from;  ///< Empty for none.
  std::vector<std::string> exclude, include, follow;
  bool refresh = false;
  std::vector<LeftOut> left_out;  ///< Known once the folder has been read.
};

/// The state of the repository that the code is in.
struct GitState {
  std::string commit;  ///< Empty if there is none.
  std::optional<bool> is_dirty;
};

struct Restart {
  int most = 0;
  bool after_failure = true, after_stall = true, after_host_lost = true, after_preemption = true;
  std::vector<int> exit_codes;  ///< If there are any, only these failures count.
  std::chrono::milliseconds wait = std::chrono::minutes(10);  ///< For hosts to come back.
  bool is_warm = true;  ///< The next attempt's Pythons import their packages ahead.
};

struct Hooks {
  std::string before_attempt, after, notify;
  std::string folder;
};

/// One of the things that decide what a run trains, such as its command or a file of its code.
struct InputHash {
  std::string name;
  uint64_t hash = 0;
  bool operator==(const InputHash&) const = default;
};
using Inputs = std::vector<InputHash>;

struct Checkpoints {
  std::string path;  ///< Empty for none.
  int copies = 1;
  bool here = false;
  std::string marker;  ///< A pattern for the name of the file that a save writes last.
  std::vector<std::string> exclude;
  std::string to;             ///< A bucket's prefix; empty for none.
  bool is_fresh = false;      ///< The run starts without those of earlier runs.
  bool restores_own = false;  ///< A host only gets other hosts' large files when a Python opens them.
};

/// The machine on which tpurun itself runs.
struct Via {
  std::string host;  ///< Empty for this one.
  std::string copy_key;
};

struct Queue {
  bool is_on = false;
  int hosts = 0;  ///< Any so many of the listed ones; 0 for all.
  std::chrono::milliseconds wait = std::chrono::hours(7 * 24);
  std::string line;    ///< Equal for runs that wait for the same hosts.
  std::string ticket;  ///< Once the run has its hosts.
};

/// A port of a host's loopback that is brought to this machine's.
struct ForwardedPort {
  int port = 0;
  std::string host;  ///< Empty for the chief.
  int local = 0;     ///< 0 for the same number, or any if that is taken.
};

struct Package {
  std::string name, version;
};

struct Requirements {
  std::string device;  ///< "tpu", "gpu", "cpu" or empty.
  std::vector<std::string> same;
  std::vector<Package> packages;  ///< With a condition in place of the version.
};

/// No worker gets this from tpurun's own environment on a TPU job, unless the user names it.
inline constexpr const char* kTokenVariable = "CLOUDSDK_AUTH_ACCESS_TOKEN";

/// What the launcher must know of whoever provides the hosts.
struct ProviderTraits {
  std::string name;
  bool may_take_hosts = false;    ///< At any time, so it is asked about every verdict.
  bool knows_hosts = false;       ///< It is asked about a host that is lost.
  bool assigns_seats = false;     ///< It decides who is which worker, and may decide anew for each attempt.
  bool signals_job = false;       ///< It ends a job by sending SIGTERM to tpurun.
  bool runs_agents = false;       ///< They get that signal too, and cannot outlive tpurun.
  bool ends_with_tpurun = false;  ///< The hosts do, so they cannot supervise the job by themselves.
  bool evicts = false;            ///< It sends a host's agent SIGTERM as a notice of preemption.
  bool requeues = false;  ///< It can be asked for hosts again, so a job that it ends has been preempted.
};

struct Plan {
  std::string name;
  Command command;
  std::vector<Host> hosts;   ///< In rank order, so the chief is first.
  std::vector<Host> spares;  ///< They are prepared, and run no worker.
  int seats = 0;             ///< How many hosts the spec names, without its spares.
  int min_hosts = 0;         ///< 0 for all of them.
  Tpu tpu;
  Requirements require;
  Transport transport;
  Container container;
  Launcher launcher = Launcher::tpurun;
  bool launches_on_chief = false;
  bool in_slurm = false;       ///< The hosts are those of an allocation.
  bool submits_batch = false;  ///< tpurun asks for that itself.
  Variables env;
  /// Copied from tpurun's own environment, and never stored or printed. Those that a pattern
  /// matched yield to tpurun's variables; those asked for by name do not.
  Variables forwarded_by_pattern, forwarded_by_name;
  Workdir workdir;
  std::string activate;
  Timeouts timeouts;
  Finish finish;
  Frameworks frameworks;
  std::string failing_line;
  std::vector<DeclaredOutput> outputs;
  std::string local_folder;  ///< What the work folder is on this machine, and so where outputs go.
  Sync sync;
  std::vector<DataSet> data;
  std::string setup;
  std::optional<std::vector<std::string>> setup_inputs;  ///< With these, a host remembers it from run to run.
  Restart restart;
  Hooks hooks;
  Checkpoints checkpoints;
  Via via;
  Queue queue;
  std::vector<ForwardedPort> ports;
  std::vector<Service> services;
  /// The GCE_METADATA_HOST of tpurun's own environment.
  std::string metadata_override;
  int master_port = 0;  ///< The user's own MASTER_PORT; 0 lets the chief pick one.
  bool detach = false, continues_on_disconnect = false;
  std::optional<int> stdin_rank;
  int64_t log_limit = int64_t{1} << 30;  ///< In bytes, for each log.
  int64_t began = 0;                     ///< The run, in seconds since 1970.
  GitState git;
  uint64_t code = 0;  ///< A hash of what is synced.
  Inputs inputs;
  std::vector<std::string> settled_runs;  ///< They need no fetch, though a host may not have heard so.
  std::string peer_key;  ///< The hosts' links for checkpoints and restarts are encrypted with it.

  // What the earlier attempts of the run have left.
  int attempt = 0;
  std::chrono::milliseconds time_spent{};
  std::vector<int> outputs_written_earlier;
  std::vector<uint64_t> set_up;  ///< For each host that has been through `setup`, its Prepared::set_up.
  bool has_saved_earlier = false;
  bool steps_back = false;  ///< The newest checkpoint could not be resumed from, so the one before is tried.
  bool has_code = false;    ///< The hosts need no sync.

  ProviderTraits provider() const {
    if (tpu.is_on_google()) return {"Google", true, true, tpu.hosts_the_workers()};
    if (transport.kind == Transport::Kind::pods)
      return {.name = "Kubernetes",
              .knows_hosts = !transport.pods.kubectl.empty(),
              .ends_with_tpurun = true,
              .evicts = true};
    const bool has_steps = transport.kind == Transport::Kind::srun;
    if (in_slurm)
      return {"Slurm", submits_batch, true, false, !submits_batch, has_steps, has_steps || submits_batch,
              false,   submits_batch};
    return {};
  }
  bool starts_each_rank() const { return launcher == Launcher::tpurun && !launches_on_chief; }
  /// How many times the command runs on a host with this many slots.
  int workers_on(size_t host, int slots) const {
    return starts_each_rank() ? slots : launches_on_chief && host > 0 ? 0 : 1;
  }
  bool may_detach() const { return detach || continues_on_disconnect; }
  /// The spares are numbered after the hosts.
  const Host& host_or_spare(size_t index) const {
    return index < hosts.size() ? hosts[index] : spares.at(index - hosts.size());
  }
  /// With fewer, no attempt starts.
  size_t fewest_hosts() const {
    const size_t all = seats > 0 ? static_cast<size_t>(seats) : hosts.size();
    return min_hosts > 0 ? std::min(all, static_cast<size_t>(min_hosts)) : all;
  }
  /// Without the spares, whose fate does not bear on the job's.
  Tpu machines_in_use() const {
    Tpu used = tpu;
    std::erase_if(used.vms,
                  [&](const Vm& vm) { return std::ranges::count(spares, vm.host, &Host::name) > 0; });
    return used;
  }
  bool has_checkpoints() const { return !checkpoints.path.empty(); }
  /// Whether the hosts stay together between the attempts of a detached run.
  bool has_voters() const { return restart.most > 0 && !provider().runs_agents; }
  /// Whether the next attempt may begin without a host that is cut off. Such a host then freezes its workers
  /// before it is called lost, so that nobody need wait for them to end.
  bool freezes() const { return restart.most > 0 && (!spares.empty() || min_hosts > 0 || queue.hosts > 0); }
  /// A hook and a refreshed sync both need the machine that the run was started on.
  bool restarts_on_hosts() const { return hooks.before_attempt.empty() && !sync.refresh; }
};

/// The same with its spares among its hosts, and without those that are named.
inline Plan with_all_hosts(Plan plan, const std::vector<std::string>& but = {}) {
  plan.hosts.insert(plan.hosts.end(), plan.spares.begin(), plan.spares.end());
  plan.spares.clear();
  std::erase_if(plan.hosts, [&](const Host& host) { return std::ranges::count(but, host.name) > 0; });
  return plan;
}

}  // namespace tpurun
