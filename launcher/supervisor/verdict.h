// How a job ended, and why.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/protocol/reports.h"

namespace tpurun {

/// A cause or a warning.
struct Finding {
  std::string kind;
  std::optional<int> rank;
  std::string host;
  std::string message, hint;
  Strings evidence;  ///< Lines of a log or a stack.
  Strings notes;
};

/// A detached run stores these numbers, so new ones go last.
enum class Outcome : uint8_t {
  succeeded,
  failed,
  stalled,
  timed_out,
  host_lost,
  not_started,
  interrupted,
  preempted
};

namespace exit_status {
inline constexpr int kFailed = 1;
inline constexpr int kUsage = 2;
inline constexpr int kHostLost = 75;
inline constexpr int kTimedOut = 124;
inline constexpr int kNotStarted = 125;
}  // namespace exit_status

struct Verdict {
  Outcome outcome = Outcome::succeeded;
  int exit_code = 0;
  std::optional<Finding> cause;
  Time at{};
};

enum class RankState : uint8_t { succeeded, failed, stopped, lost, not_started };

struct RankSummary {
  int rank = 0;
  std::string host;
  RankState state = RankState::not_started;
  std::optional<Status> status;
  std::string device;                ///< Empty when unknown.
  std::optional<int> process_index;  ///< JAX's.
};

struct Summary {
  Verdict verdict;
  std::vector<Finding> warnings;
  std::vector<RankSummary> ranks;
  std::vector<std::vector<WrittenFile>> written;  ///< For each host.
  Duration unsafe_for{};  ///< So long, workers may still run on a host that is cut off.
};

}  // namespace tpurun
