// Where workers are stuck: their stacks, with the identical ones grouped.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun {

struct StackGroup {
  Ranks ranks;
  size_t processes = 0;
  std::string place;  ///< "in all_reduce"
  ThreadStack main;
  bool is_frozen = false;  ///< Stopped by a signal, or in disk wait.
};

/// The odd one out comes first.
std::vector<StackGroup> group_stacks(const std::vector<TaskAnswer>& workers);
/// "rank 3 in DataLoader.__next__; ranks 0-2 in all_reduce".
std::string summarise(const std::vector<StackGroup>& groups);
Strings stack_lines(const std::vector<StackGroup>& groups);

/// Every thread of every process in full, with the equal ones merged.
Strings whole_stack_lines(const std::vector<TaskAnswer>& workers);
/// The processes that tell where a worker is: not its wrapper scripts, nor its data loaders.
std::vector<const ProcessStack*> telling_processes(const std::vector<ProcessStack>& stacks);
/// Empty if it is unknown.
const ThreadStack& main_thread(const ProcessStack& stack);
/// Whether a Python is blocked inside a framework, and not in a sleep or a wait of the program's own.
bool waits_in_framework(const ProcessStack& stack);

// What one look at a rank's stacks shows: whether it waits for other ranks, and where in the user's code it
// is.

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
