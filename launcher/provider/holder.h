// A scheduler's machines end by themselves once no agent is on them, so that nothing keeps costing after any
// ending of tpurun. Between its attempts a run has no agents, and so this keeps one on each.
#pragma once

#include "launcher/session/hosts/host_group.h"

namespace tpurun {

class Holder {
 public:
  explicit Holder(AgentImages agents) : fleet_(agents) {}

  /// The plan's hosts, in place of any earlier ones. It does not wait.
  void hold(const Plan& plan) {
    group_ = std::make_unique<HostGroup>(fleet_, plan, LinkKind{.redials_from = 0}, HostGroup::Handlers{});
  }
  HostGroup* group() { return group_.get(); }

 private:
  Fleet fleet_;
  std::unique_ptr<HostGroup> group_;
};

}  // namespace tpurun
