// What /proc says about processes. They are found by descent, never by name.
#pragma once

#include <sys/types.h>

#include "base/file.h"
#include "base/time.h"

namespace tpurun::agent {

// The few tools that people run beside a training, and that never do any of its work.

enum class Tool : uint8_t {
  none,
  server,
  finite_monitor,  ///< It has been told how often to report.
  monitor,         ///< It never ends by itself.
};

Tool recognise_tool(const Strings& arguments);

struct ProcessStat {
  pid_t pid = 0, parent = 0;
  std::string name;
  char state = '?';
  Duration started{};  ///< Since boot. With the pid, it identifies the process for good.
  Duration cpu{};      ///< Its own and that of the children it has reaped.
  uint64_t major_faults = 0;
  uint64_t reaped_faults = 0;  ///< It grows whenever the process has waited for a child.
  pid_t session = 0;
  int threads = 0;
  bool has_memory = false;  ///< Not so in the last moments of an exit.

  bool is_stopped() const { return state == 'T' || state == 't'; }
  /// A process whose main thread alone has exited shows as a zombie too.
  bool dead() const { return state == 'X' || (state == 'Z' && threads <= 1); }
};
using ProcessStats = std::vector<ProcessStat>;

/// What a process runs.
struct Identity {
  size_t kind = 0;  ///< Equal for command lines that differ only in their numbers; 0 if unknown.
  bool is_shell = false;
  bool is_python_helper = false;  ///< multiprocessing's tracker of resources.
  Tool tool = Tool::none;
  bool is_in_background = false;
};

/// In the clock of ProcessStat::started.
Duration time_since_boot();

std::string proc_path(pid_t pid, std::string_view file);
inline std::string read_proc(pid_t pid, std::string_view file) { return file_text(proc_path(pid, file)); }
std::optional<ProcessStat> read_process(pid_t pid);
/// One that has gone counts as dead, and has no parent.
inline ProcessStat stat_of(pid_t pid) { return read_process(pid).value_or(ProcessStat{.state = 'X'}); }
/// False also if its pid has gone to another.
bool is_alive(const ProcessStat& process);
/// Whether it has loaded a library of MPI.
bool has_mpi(pid_t pid);
Strings read_arguments(pid_t pid);
Identity read_identity(pid_t pid);
bool runs_shell(pid_t pid);
/// False also for a process that has gone.
bool is_below(pid_t pid, pid_t ancestor);
std::vector<pid_t> list_pids();
ProcessStats read_all_processes();
/// Those of `all` below `root`, parents before their children.
ProcessStats descendants_of(pid_t root, const ProcessStats& all);

/// The value after "NAME:" in a file such as /proc/PID/status.
std::string proc_field(std::string_view text, std::string_view name);
inline int64_t proc_number(std::string_view text, std::string_view name) {
  return number_in(proc_field(text, name));
}
bool catches_signal(pid_t pid, int signal);
/// Whether a script has started it with `&`.
bool is_in_background(pid_t pid);
/// Does nothing if the pid has gone to another process since `process` was read.
void signal_process(const ProcessStat& process, int signal);
/// "python (pid 12)".
std::string describe(const ProcessStat& process);

// Whether the kernel has killed a process of this cgroup for lack of memory. The host's own count would
// include the kills of other people's jobs.

class OomCounter {
 public:
  OomCounter();
  /// Since this was made.
  bool has_killed() const;

 private:
  std::string cgroup_file_;
  int64_t kills_;
};

}  // namespace tpurun::agent
