// What /proc showed of one task at one moment. It is a plain value, so that it can be read on another thread.
#pragma once

#include <sys/types.h>

#include <unordered_map>
#include <unordered_set>

#include "launcher/agent/watch/open_files.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

// What a process is blocked on, by the system call that each of its threads is in.

struct Waits {
  Wait main_thread = Wait::unknown;
  bool cannot_wake = false;  ///< Each thread waits for a lock, a child or a pipe, with no timeout.
  bool only_serves = false;  ///< The same, but for some that wait for a caller.
};

/// The kernel shows this only to whoever may trace the process. Otherwise it is unknown.
Waits read_waits(pid_t pid);

// The host's TCP sockets. /proc/PID/io does not count what goes through send and recv, so an upload
// would pass for idleness without these.

struct TcpSocket {
  bool listening = false, established = false;
  int local_port = 0, remote_port = 0;
  uint64_t bytes = 0;         ///< Sent and received over its life.
  bool was_accepted = false;  ///< Something on this host listens on its local port.
};
/// By inode.
using TcpSockets = std::unordered_map<uint64_t, TcpSocket>;

/// Those that listen, are established or are being dialled. Empty on a kernel without sock_diag.
TcpSockets read_tcp_sockets();
/// The inodes of the Unix sockets that listen.
std::unordered_set<uint64_t> read_local_listeners();

/// Whether any process listens there. Looking, unlike connecting, does not disturb a server.
bool port_is_open(int port);

/// What is wanted of a task, beyond each process's counters.
struct Wanted {
  pid_t keeper = 0;
  std::vector<pid_t> known;  ///< Processes that are looked for even where their parent has just changed.
  bool closely = false;      ///< Open files and sockets, even if the task is plainly busy.
  bool waits = false;
  bool leads = false;
  bool mpi = false;
  bool details = false;  ///< For a person: memory and wait channels.
};

struct MainThread {
  std::optional<std::chrono::nanoseconds> cpu;  ///< Nothing if the kernel does not tell.
  uint64_t written = 0, write_calls = 0;        ///< Only a close look has these.
};

struct ProcessSnapshot {
  ProcessStat stat;
  Identity identity;
  bool readable = true;
  uint64_t read = 0, written = 0, paged_in = 0;  ///< Bytes, over its life.
  bool traps_sigterm = false;                    ///< Only of a shell or a wrapper.
  MainThread main;

  OpenFiles open;
  std::map<std::string, int64_t> write_offsets;  ///< In its first few files, by their paths.
  TcpSockets sockets;
  bool listens = false;
  Waits waits;
  Strings leads;  ///< Its current folder, and the paths on its command line.
  bool has_mpi = false;
  int64_t memory_bytes = 0;
  bool dumps_core = false;
  std::string wait_channel;
};

struct Snapshot {
  Time time{};
  Duration uptime{};
  bool is_close = false;                   ///< It has the open files and sockets.
  std::vector<ProcessSnapshot> processes;  ///< The living, with parents before their children.
};

}  // namespace tpurun::agent
