// Whether a run gets another attempt.
#pragma once

#include "launcher/supervisor/verdict.h"

namespace tpurun {

struct RestartChoice {
  bool restarts = false;
  Duration pause{};
  std::string reason;  ///< Why not, where the spec would have allowed it.
};

/// `attempts` has the verdict of each so far.
RestartChoice choose_restart(const Restart& policy, const std::vector<Verdict>& attempts);
/// Whether a start that was refused like this may work once a host or a pod has come back.
bool may_mend_by_waiting(const Verdict& refusal);

}  // namespace tpurun
