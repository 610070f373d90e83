// What one look at a rank's stacks shows: whether it waits for other ranks, and where in the user's code it
// is.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun {

struct Sighting {
  std::string call;  ///< In which it waits for other ranks; empty if it is not seen to.
  std::optional<int> peer;
  std::string line;   ///< "train.py:88"
  std::string place;  ///< To follow the rank's name, as in "is in load (dataset.py:41)".
  bool is_frozen = false, is_busy = false;
  bool polls = false;  ///< Only its other threads are busy.
  bool waits_for_accelerator = false;
};

/// Of the process `pid`, or with 0 of the one that tells most.
Sighting sight(const std::vector<ProcessStack>& processes, int pid = 0);

}  // namespace tpurun
