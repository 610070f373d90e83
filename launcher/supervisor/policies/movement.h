// Whether a job in which some ranks wait for others is getting on, going by look after look at its processes.
// The processor's time says nothing here: a rank may spin in a wait, or in a loop that never ends.
#pragma once

#include "launcher/supervisor/policies/tangle.h"

namespace tpurun::supervision {

class Movement {
 public:
  /// Whether anything has moved since the last look, or might have without its showing.
  bool look(const Job& job, const Tangle& tangle, const Answers& stacks);

 private:
  struct Trace {
    std::set<size_t> places;
    int64_t least_memory = INT64_MAX, most_memory = 0;
    uint64_t all_bytes = 0, python_bytes = 0, repeated_bytes = 0;
  };
  bool look_at(const TaskAnswer& worker, const std::set<int>& waiting_pids, bool does_all_wait,
               Duration elapsed);

  std::map<TaskId, Trace> traces_;
  int64_t entered_ = 0;
  Time looked_at_{};
};

}  // namespace tpurun::supervision
