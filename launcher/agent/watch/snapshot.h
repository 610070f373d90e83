// One look at the host, shared by all its tasks.
#pragma once

#include <unordered_set>

#include "launcher/agent/watch/processes.h"
#include "launcher/agent/watch/sockets.h"

namespace tpurun::agent {

class Snapshot {
 public:
  /// Reads the processes again. Those known to be strangers are skipped, so a crowded host costs little.
  void refresh();

  Time time() const { return time_; }
  ProcessStats tree_of(pid_t keeper) const { return descendants_of(keeper, processes_); }
  /// Read at the first call after a refresh.
  const TcpSockets& sockets();

 private:
  Time time_{};
  ProcessStats processes_;
  std::unordered_set<pid_t> strangers_;
  TcpSockets sockets_;
  bool sockets_fresh_ = false;
};

/// In the clock of ProcessStat::started.
Duration time_since_boot();

}  // namespace tpurun::agent
