// The hosts of the Slurm allocation that tpurun runs in, from its variables alone, and what Slurm's reasons
// mean.
#pragma once

#include <functional>
#include <string>

#include "resolver/hosts/host_list.h"

namespace tpurun {

inline constexpr const char* kAllocationHelp =
    "run tpurun under sbatch or salloc; to run on this machine, use --local";

struct SlurmWait {
  std::string sentence;  ///< Empty for a job that the scheduler has not looked at yet.
  bool is_hopeless = false;
};
/// From the reason that squeue gives for a pending job.
SlurmWait explain_pending(const std::string& reason);

/// `variable` gives a variable's value. A host has slots only if the allocation has asked for tasks.
HostEntries read_allocation(const std::function<std::string(const char*)>& variable, const Place& named_at,
                            Diagnostics& diagnostics);

}  // namespace tpurun
