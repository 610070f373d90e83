// What another tpurun asks of whoever supervises a run. Each is a signal to the holder of the run's `owner`
// file.
#pragma once

#include <vector>

namespace tpurun::run_request {

inline constexpr int kStop = 50, kStatus = 51, kStacks = 52;
/// It goes with kStop. The first release does not know it, and would die of it.
inline constexpr int kSkipGrace = 53;
/// Leave the run as it is: to its hosts, to another tpurun, or, for a voter, to tpurun. The first release
/// does not know this one either.
inline constexpr int kLetGo = 54;
inline const std::vector<int> kAll{kStop, kStatus, kStacks, kSkipGrace, kLetGo};

}  // namespace tpurun::run_request
