#include "launcher/agent/watch/scanner.h"

#include <csignal>

#include "launcher/agent/watch/effort.h"
#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

void read_counters(ProcessSnapshot& process) {
  const pid_t pid = process.stat.pid;
  const std::optional<std::string> io = read_file(proc_path(pid, "io"));
  process.readable = io || errno != EACCES || !stat_of(pid).has_memory;
  const auto field = [&](const char* name) {
    return static_cast<uint64_t>(proc_number(io.value_or(""), name));
  };
  process.read = field("rchar");
  process.written = field("wchar");
  // These two see reads from mapped files.
  process.paged_in = field("read_bytes") + (process.stat.major_faults * 4096);
}

void read_main_cpu(ProcessSnapshot& process) {
  const std::string times = read_proc(process.stat.pid, "schedstat");
  if (const int64_t used = number_in(times.substr(0, times.find(' '))); used > 0)
    process.main.cpu = std::chrono::nanoseconds(used);
}

void read_writes(ProcessSnapshot& process) {
  constexpr size_t kMostFiles = 8;
  const pid_t pid = process.stat.pid;
  const std::string io = read_proc(pid, "task/" + std::to_string(pid) + "/io");
  process.main.written = static_cast<uint64_t>(proc_number(io, "wchar"));
  process.main.write_calls = static_cast<uint64_t>(proc_number(io, "syscw"));
  for (const auto& [path, fd] : process.open.writing_fds) {
    if (process.write_offsets.size() < kMostFiles || fd == "1" || fd == "2")
      process.write_offsets[path] = proc_number(read_proc(pid, "fdinfo/" + fd), "pos");
  }
}

void read_details(ProcessSnapshot& process) {
  const std::string status = read_proc(process.stat.pid, "status");
  const std::string resident = proc_field(status, "VmRSS");
  process.memory_bytes = 1024 * number_in(resident.substr(0, resident.find(' ')));
  process.dumps_core = proc_field(status, "CoreDumping") == "1";
  process.wait_channel = read_proc(process.stat.pid, "wchan");
}

/// A training script is usually told on its command line where to save.
Strings read_leads(pid_t pid) {
  const std::string folder = read_link(proc_path(pid, "cwd"));

  Strings leads = folder.empty() ? Strings{} : Strings{folder};
  for (std::string_view word : read_arguments(pid)) {
    word.remove_prefix(word.find('=') + 1);
    if (word.starts_with('/')) leads.emplace_back(word);
    if (word.starts_with("../")) leads.push_back(std::string(folder).append("/").append(word));
  }
  return leads;
}

}  // namespace

Scan Scanner::scan(const std::vector<Wanted>& tasks) {
  const auto before = thread_cpu_time();
  tcp_.reset();
  local_listeners_.reset();
  const Time time = monotonic_now();
  const Duration uptime = time_since_boot();
  const ProcessStats all = read_own_processes();
  Scan result;
  Memory memory;
  for (const Wanted& wanted : tasks) {
    Snapshot& snapshot = result.tasks.emplace_back(take_snapshot(wanted, all, memory));
    snapshot.time = time;
    snapshot.uptime = uptime;
  }
  earlier_ = std::move(memory);
  result.cost = thread_cpu_time() - before;
  return result;
}

ProcessStats Scanner::read_own_processes() {
  ProcessStats own;
  std::unordered_set<pid_t> strangers{0};
  const pid_t agent = getpid();
  for (const pid_t pid : list_pids()) {
    if (pid == agent) continue;
    const std::optional<ProcessStat> process = strangers_.contains(pid) ? std::nullopt : read_process(pid);
    // The agent is a subreaper, so a stranger's child never becomes the job's, nor the reverse.
    if (strangers_.contains(pid) || (process && strangers.contains(process->parent))) {
      strangers.insert(pid);
    } else if (process) {
      own.push_back(*process);
    }
  }
  strangers_ = std::move(strangers);
  return own;
}

Snapshot Scanner::take_snapshot(const Wanted& wanted, const ProcessStats& all, Memory& memory) {
  ProcessStats tree = descendants_of(wanted.keeper, all);
  std::unordered_set<pid_t> seen;
  for (const ProcessStat& stat : tree) seen.insert(stat.pid);
  // A process whose parent went in the middle of the scan has dropped out of the tree.
  for (const pid_t pid : wanted.known) {
    const std::optional<ProcessStat> stat = seen.contains(pid) ? std::nullopt : read_process(pid);
    if (stat && is_below(pid, wanted.keeper)) tree.push_back(*stat);
  }

  Snapshot snapshot;
  const Duration uptime = time_since_boot();
  bool is_plainly_busy = false;
  for (const ProcessStat& stat : tree) {
    if (stat.dead()) continue;
    const auto found = earlier_.find(stat.pid);
    const bool is_known = found != earlier_.end() && found->second.stat.started == stat.started;
    const Earlier earlier = is_known ? found->second : Earlier{.seen = stat.started};
    ProcessSnapshot& process = snapshot.processes.emplace_back(ProcessSnapshot{stat, earlier.identity});
    // A young process may not have called exec yet. Reading the command line of one in disk wait can block.
    const bool may_have_changed =
        earlier.identity.kind == 0 || stat.name != earlier.stat.name || earlier.seen - stat.started < 1s;
    if (may_have_changed && stat.state != 'D') process.identity = read_identity(stat.pid);
    read_counters(process);
    read_main_cpu(process);
    process.traps_sigterm =
        (process.identity.is_shell || programs::is_wrapper(stat.name)) && catches_signal(stat.pid, SIGTERM);
    is_plainly_busy =
        is_plainly_busy || (process.identity.tool == Tool::none &&
                            Effort::is_surely_work(stat.cpu - earlier.stat.cpu, uptime - earlier.seen));
    memory[stat.pid] = {stat, process.identity, uptime};
  }
  // Traffic on sockets costs more to find out, and changes nothing about a task that is busy anyway.
  snapshot.is_close = wanted.closely || !is_plainly_busy;
  for (ProcessSnapshot& process : snapshot.processes) {
    if (snapshot.is_close) look_closely(wanted, process);
  }
  return snapshot;
}

void Scanner::look_closely(const Wanted& wanted, ProcessSnapshot& process) {
  const pid_t pid = process.stat.pid;
  process.open = read_open_files(pid);
  read_writes(process);
  for (const uint64_t inode : process.open.sockets) {
    if (!tcp_) tcp_ = read_tcp_sockets();
    if (wanted.waits && !local_listeners_) local_listeners_ = read_local_listeners();
    if (const auto socket = tcp_->find(inode); socket != tcp_->end()) {
      process.sockets.insert(*socket);
      process.listens = process.listens || socket->second.listening;
    }
    process.listens = process.listens || (local_listeners_ && local_listeners_->contains(inode));
  }
  if (wanted.details) read_details(process);
  if (process.stat.state == 'D') return;
  if (wanted.waits) process.waits = read_waits(pid);
  if (wanted.leads) process.leads = read_leads(pid);
  // Many Python packages link it, and never call it.
  process.has_mpi = wanted.mpi && !process.stat.name.starts_with("python") && has_mpi(pid);
}

}  // namespace tpurun::agent
