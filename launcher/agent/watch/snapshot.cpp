#include "launcher/agent/watch/snapshot.h"

#include <unistd.h>

#include <ctime>
#include <utility>

namespace tpurun::agent {

void Snapshot::refresh() {
  time_ = monotonic_now();
  sockets_fresh_ = false;
  processes_.clear();
  std::unordered_set<pid_t> strangers{0};
  const pid_t agent = getpid();
  for (const pid_t pid : list_pids()) {
    if (pid == agent) continue;
    const std::optional<ProcessStat> process = strangers_.contains(pid) ? std::nullopt : read_process(pid);
    // The agent is a subreaper, so a stranger's child never becomes the job's, nor the reverse.
    if (strangers_.contains(pid) || (process && strangers.contains(process->parent))) {
      strangers.insert(pid);
    } else if (process) {
      processes_.push_back(*process);
    }
  }
  strangers_ = std::move(strangers);
}

const TcpSockets& Snapshot::sockets() {
  if (!std::exchange(sockets_fresh_, true)) sockets_ = read_tcp_sockets(sockets_);
  return sockets_;
}

Duration time_since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return Duration((now.tv_sec * 1000) + (now.tv_nsec / 1'000'000));
}

}  // namespace tpurun::agent
