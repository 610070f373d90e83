// Telling a kill for lack of memory from any other SIGKILL, by the kernel's counters.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

class OomCounter {
 public:
  OomCounter();
  /// Whether there has been such a kill since the construction. The counters are shared with other
  /// processes, so only that of the job's own cgroup makes it certain.
  OutOfMemory check() const;

 private:
  std::string cgroup_file_;
  int64_t cgroup_kills_, host_kills_;
};

}  // namespace tpurun::agent
