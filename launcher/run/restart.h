// Whether a run gets another attempt.
#pragma once

#include "launcher/run/history.h"

namespace tpurun {

struct RestartChoice {
  bool restarts = false;
  Duration pause{};
  std::string reason;  ///< Why not, where the spec would have allowed it.
  bool steps_back = false;
};

/// `history` includes the attempt that has just ended. With `has_new_host`, the next would not be the same
/// again.
RestartChoice choose_restart(const Restart& policy, const run::History& history, bool has_new_host = false);
/// Whether a start that was refused like this may work once a host or a pod has come back.
bool may_mend_by_waiting(const Verdict& refusal);

}  // namespace tpurun
