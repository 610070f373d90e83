// What /proc says about processes. They are found by descent, never by name.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"

namespace tpurun::agent {

struct ProcessStat {
  pid_t pid = 0, parent = 0;
  std::string name;
  char state = '?';
  Duration started{};  ///< Since boot. With the pid, it identifies the process for good.
  Duration cpu{};      ///< Its own and that of the children it has reaped.
  uint64_t major_faults = 0;
  int threads = 0;
  bool has_memory = false;  ///< Not so in the last moments of an exit.

  /// A process whose main thread alone has exited shows as a zombie too.
  bool dead() const { return state == 'X' || (state == 'Z' && threads <= 1); }
};
using ProcessStats = std::vector<ProcessStat>;

std::string proc_path(pid_t pid, std::string_view file);
std::optional<ProcessStat> read_process(pid_t pid);
std::vector<pid_t> list_pids();
ProcessStats read_all_processes();
/// Those of `all` below `root`, parents before their children.
ProcessStats descendants_of(pid_t root, const ProcessStats& all);

/// The value after "NAME:" in a file such as /proc/PID/status.
std::string proc_field(std::string_view text, std::string_view name);
bool catches_signal(pid_t pid, int signal);
/// Does nothing if the pid has gone to another process since `process` was read.
void signal_process(const ProcessStat& process, int signal);
/// "python (pid 12)".
std::string describe(const ProcessStat& process);

}  // namespace tpurun::agent
