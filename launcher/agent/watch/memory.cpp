#include "launcher/agent/watch/memory.h"

#include "base/file.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

int64_t kills_in(const std::string& path) {
  return parse_integer(proc_field(read_file(path).value_or(""), "oom_kill")).value_or(0);
}

std::string find_cgroup_file() {
  const std::string groups = read_file("/proc/self/cgroup").value_or("");
  std::string file;
  for (const std::string_view line : split(groups, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() != 3) continue;
    if (fields[1] == "memory")
      return "/sys/fs/cgroup/memory" + std::string(fields[2]) + "/memory.oom_control";
    if (fields[1].empty()) file = "/sys/fs/cgroup" + std::string(fields[2]) + "/memory.events";
  }
  return file;
}

}  // namespace

OomCounter::OomCounter() : cgroup_file_(find_cgroup_file()), kills_(kills_in(cgroup_file_)) {}

bool OomCounter::has_killed() const { return kills_in(cgroup_file_) > kills_; }

}  // namespace tpurun::agent
