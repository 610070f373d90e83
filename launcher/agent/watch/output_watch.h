// When the agent looks at the outputs of a running job, and what it tells tpurun of them.
#pragma once

#include "launcher/agent/watch/files.h"
#include "launcher/agent/work_queue.h"

namespace tpurun::agent {

class OutputWatch {
 public:
  OutputWatch(WorkQueue& disk, std::function<void(const Report&)> report)
      : disk_(disk), report_(std::move(report)) {}

  void watch(Poller& poller, const JobFiles& files);

 private:
  void tell(WrittenFiles files);

  WorkQueue& disk_;
  std::function<void(const Report&)> report_;
  Time last_look_{}, next_look_{}, told_at_ = -kNever;
  uint64_t names_told_ = 0, contents_told_ = 0;
};

}  // namespace tpurun::agent
