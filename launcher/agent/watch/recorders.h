// When the agent reads the flight recorders of its workers, and what it tells of them.
#pragma once

#include "launcher/agent/watch/recorder.h"
#include "launcher/agent/work_queue.h"
#include "launcher/protocol/orders.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

class Recorders {
 public:
  explicit Recorders(std::function<void(const Report&)> report) : report_(std::move(report)) {}

  /// What a process has said; runtime/wire.h has the words. `acknowledge` lets it go on.
  void hear(const Start& task, int pid, std::string_view verb, std::string_view details,
            const std::function<void()>& acknowledge);
  /// Reports how every rank stands now.
  void refresh(const std::function<void()>& then);
  /// Whether the process is known to wait in a collective.
  bool is_waiting(int pid) const { return ranks_.contains(pid) && ranks_.at(pid).state().awaited; }
  std::optional<double> collectives_per_second(TaskId task) const;
  void watch(Poller& poller);

 private:
  /// Reads one process's, or with 0 all.
  void read(int pid, std::function<void()> then);
  void leave(int pid);

  std::function<void(const Report&)> report_;
  std::map<int, RankLog> ranks_;  ///< By pid.
  WorkQueue reading_;
  Time next_read_{};
};

}  // namespace tpurun::agent
