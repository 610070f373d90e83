// A policy is one rule of docs/rules.md. It reads the facts, keeps its own state, and returns findings,
// which the arbiter weighs. It may be asked any number of times.
#pragma once

#include <memory>

#include "launcher/supervisor/clerk.h"

namespace tpurun::supervision {

/// Workers whose work is over, and whose remaining processes can be stopped. They go together or not at all.
struct Dismissal {
  struct Worker {
    Rank rank{};
    Evidence evidence = Evidence::none;
    Rest rest = Rest::unknown;
  };
  std::vector<Worker> workers;
  std::optional<Notice> notice;  ///< Given if they are stopped.
};

/// A fault that is certain, and only lacks the workers' stacks. It gets none if the job is interrupted first.
using AwaitsStacks = std::function<Fault(const Job& job, const Answers& stacks)>;

struct Findings {
  std::vector<Fault> faults;
  std::vector<Dismissal> dismissals;
  /// The policy has a doubt that it cannot settle yet, so the job cannot be called a success now.
  bool is_pending = false;
  /// The job has certainly failed, and can be stopped while its first cause is still being sought.
  bool is_hopeless = false;
  AwaitsStacks awaits_stacks;
};

inline Findings found(Fault fault) { return {.faults = {std::move(fault)}}; }
inline Findings found(Outcome outcome, Finding cause) { return found(Fault{outcome, std::move(cause)}); }
inline Findings found_with_stacks(AwaitsStacks fault) { return {.awaits_stacks = std::move(fault)}; }

class Policy : Pinned {
 public:
  Policy() = default;
  virtual ~Policy() = default;

  virtual Findings review(const Job& job, Clerk& clerk) = 0;
};
using PolicyPtr = std::unique_ptr<Policy>;

// These two can end a job in any phase.
PolicyPtr failure_policy();
PolicyPtr interruption_policy();

// These judge a job that runs and has not failed.
PolicyPtr finishing_policy();
PolicyPtr leftovers_policy();
PolicyPtr mesh_policy();
PolicyPtr shutdown_policy();
PolicyPtr rendezvous_policy();
PolicyPtr waiting_policy();
PolicyPtr hang_policy();
PolicyPtr stall_policy();
PolicyPtr devices_policy();

/// This one judges a job whose workers have all gone without a fault.
PolicyPtr results_policy();

}  // namespace tpurun::supervision
