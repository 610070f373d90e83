// `checkpoints.here`: a copy of the newest checkpoint on this machine, which outlives all the hosts.
#pragma once

#include <memory>

#include "launcher/session/run_record.h"
#include "launcher/transport/bootstrap.h"

namespace tpurun {

/// It does nothing for a plan that wants no such copy.
class HereCopy {
 public:
  HereCopy(RunRecord& record, AgentImages agent) : record_(record), agent_(agent) {}

  /// Gives the hosts this machine's checkpoint, unless they have as good a one. Blocks; throws Interrupted.
  std::optional<Finding> offer(const Plan& plan);
  /// Brings the newest here, on another thread. There is no use in calling the `silent` hosts.
  void bring(Plan plan, const Strings& silent = {});
  /// Waits until that is done, and warns if it has failed. Throws Interrupted.
  void finish();

 private:
  struct Shared;
  std::string folder_for(const Plan& plan) const;

  RunRecord& record_;
  AgentImages agent_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tpurun
