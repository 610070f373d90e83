// What /proc says about processes. They are found by descent, never by name.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "launcher/agent/watch/tools.h"

namespace tpurun::agent {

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
std::optional<ProcessStat> read_process(pid_t pid);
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
bool catches_signal(pid_t pid, int signal);
/// Whether a script has started it with `&`.
bool is_in_background(pid_t pid);
/// Does nothing if the pid has gone to another process since `process` was read.
void signal_process(const ProcessStat& process, int signal);
/// "python (pid 12)".
std::string describe(const ProcessStat& process);

}  // namespace tpurun::agent
