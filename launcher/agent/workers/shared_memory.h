// A killed process leaves its files in /dev/shm, as NCCL's do, and each attempt would add more.
#pragma once

#include <set>

#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {

/// As in "63 MiB of 64 MiB".
std::string describe_shared_memory();

class SharedMemory {
 public:
  /// Before the job's first process.
  void begin();
  /// The process is about to get this signal.
  void note(const ProcessStat& process, int signal);
  /// Once the job's processes have gone. A file that anybody still holds stays.
  void remove_orphans();

 private:
  std::optional<std::set<std::string>> earlier_;
  std::set<std::string> orphans_;
};

}  // namespace tpurun::agent
