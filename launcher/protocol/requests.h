// What another tpurun asks of whoever supervises a run. Each is a signal to the holder of the run's `owner`
// file.
#pragma once

#include <vector>

namespace tpurun::run_request {

inline constexpr int kStop = 50, kStatus = 51, kStacks = 52;
inline const std::vector<int> kAll{kStop, kStatus, kStacks};

}  // namespace tpurun::run_request
