// Who waits for whom: in tpurun's own calls, in PyTorch's collectives, and wherever stacks show it.
#pragma once

#include <set>

#include "launcher/diagnosis/stacks.h"
#include "launcher/supervisor/policies/policy.h"

namespace tpurun::supervision {

/// Some ranks that wait in one call.
struct Holdup {
  enum class Source : uint8_t { tpurun, recorder, stacks };
  std::set<Rank> waiters, missing;
  std::string place;
  Time since = kNever;  ///< If it is known.
  bool is_rendezvous = false;
  Source source = Source::tpurun;
};

/// A worker, or under another launcher one of its processes, which then has PyTorch's rank.
struct Party {
  TaskId task{};
  int pid = 0;  ///< 0 for the whole worker.
  const RankRecord* record = nullptr;
  Sighting seen;
};

struct Tangle {
  std::map<Rank, Party> parties;
  std::vector<Holdup> holdups;
  std::set<Rank> waiters;
  Ranks culprits;  ///< They are waited for, and wait for nobody.
};

/// `stacks` may be null.
Tangle find_tangle(const Job& job, const Answers* stacks);
/// With the first culprit as its rank. Nothing if nobody waits.
std::optional<Finding> describe_tangle(const Job& job, const Tangle& tangle);
inline std::optional<Finding> describe_waits(const Job& job, const Answers* stacks = nullptr) {
  return describe_tangle(job, find_tangle(job, stacks));
}
std::string describe_holdup(const Job& job, const Holdup& holdup, bool names_missing = true);
/// "rank 3 on h4".
std::string name_party(const Job& job, Rank rank, TaskId task);
/// Each task may have a world of its own, and then its ranks mean nothing to the others.
bool has_one_torch_world(const Job& job);

// waiting.cpp
std::vector<Holdup> list_own_waits(const Job& job);

// mismatch.cpp
/// Ranks that have made different calls at the same place of one group. `stacks` may be null.
std::optional<Finding> find_mismatch(const Job& job, const Answers* stacks);

// Whether a job in which some ranks wait for others is getting on, going by look after look at its processes.
// The processor's time says nothing here: a rank may spin in a wait, or in a loop that never ends.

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
