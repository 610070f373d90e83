// What PyTorch's flight recorder shows of one rank's collectives.
#pragma once

#include "base/time.h"
#include "launcher/protocol/ids.h"

namespace tpurun {

struct Collective {
  std::string group;
  int64_t number = 0;  ///< Equal on all ranks of the group. It is 0 for a send or a receive.
  std::string operation;
  std::string data;     ///< As in "4096 Float", where all ranks must agree on it.
  std::string backend;  ///< Each of a group's back ends counts its own collectives.
  bool operator==(const Collective&) const = default;
};

struct GroupProgress {
  std::string name;
  int64_t entered = 0;  ///< The number of its latest collective.
  std::string backend;  ///< Empty before its first.
};

/// It is sent when a process joins PyTorch's world, begins or ends a long wait, and before an answer.
struct Recorded {
  TaskId task{};
  int pid = 0;
  int rank = 0;  ///< PyTorch's. Under another launcher, a task has several.
  bool has_recorder = false;
  bool has_left = false;
  std::vector<GroupProgress> groups;
  std::vector<Collective> latest;
  std::optional<Collective> awaited;  ///< The first that has not ended, or the one in which the rank failed.
  Duration waited{};
  Duration longest_step{};  ///< Between two of its latest collectives.
};

/// When a rank entered a sample of one group's collectives. Times are the host's, in microseconds since 1970.
struct Arrivals {
  struct Arrival {
    int64_t number = 0, at = 0;
  };
  TaskId task{};
  int rank = 0;
  std::string group;
  int size = 0;
  int64_t sent_at = 0;
  std::vector<Arrival> arrivals;
};

}  // namespace tpurun
