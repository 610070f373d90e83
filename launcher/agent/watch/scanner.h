// Reading /proc for all tasks of a host. It may be slow, and so runs off the agent's loop.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "launcher/agent/watch/snapshot.h"

namespace tpurun::agent {

struct Scan {
  std::vector<Snapshot> tasks;      ///< One for each that was wanted.
  std::chrono::nanoseconds cost{};  ///< In CPU time.
};

class Scanner {
 public:
  Scan scan(const std::vector<Wanted>& tasks);

 private:
  /// A process as the last scan saw it.
  struct Earlier {
    ProcessStat stat;
    Identity identity;
    Duration seen{};
  };
  using Memory = std::unordered_map<pid_t, Earlier>;

  /// Those known to be strangers are skipped, so a crowded host costs little.
  ProcessStats read_own_processes();
  Snapshot take_snapshot(const Wanted& wanted, const ProcessStats& all, Memory& memory);
  void look_closely(const Wanted& wanted, ProcessSnapshot& process);

  std::unordered_set<pid_t> strangers_;
  Memory earlier_;
  // Each is read at most once in a scan.
  std::optional<TcpSockets> tcp_;
  std::optional<std::unordered_set<uint64_t>> local_listeners_;
};

}  // namespace tpurun::agent
