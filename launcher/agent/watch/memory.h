// Whether the kernel has killed a process of this cgroup for lack of memory. The host's own count would
// include the kills of other people's jobs.
#pragma once

#include <cstdint>
#include <string>

namespace tpurun::agent {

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
