// Stacks from outside: py-spy's for a Python, and eu-stack's for an MPI program if the host has that.
// Neither runs any code in the process.
#pragma once

#include <map>
#include <set>

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// From py-spy's JSON. Nothing if that is not what it is.
std::optional<ProcessStack> parse_spy(std::string_view json, int pid);
/// From the text of faulthandler or of eu-stack.
std::vector<ThreadStack> parse_faulthandler(std::string_view dump);
ThreadStack parse_eu_stack(std::string_view dump);

class Spy {
 public:
  struct Wish {
    Strings py_spy;            ///< The command.
    bool is_thorough = false;  ///< Somebody is going to read the stacks.
    std::set<int> explained;   ///< These processes are known to wait in a collective.
  };
  /// Fills in their threads. It blocks for a few seconds at most.
  void look(const std::vector<ProcessStack*>& processes, const Wish& wish);

 private:
  struct Blocked {
    std::vector<Frame> frames;
    std::optional<Strings> native;
  };
  std::vector<ProcessStack*> choose_for_pausing(const std::vector<ProcessStack*>& processes,
                                                const Wish& wish);

  std::map<int, Blocked> blocked_;  ///< By pid, as of the last look.
};

}  // namespace tpurun::agent
