// The hosts of the Slurm allocation that tpurun runs in, from its variables alone.
#pragma once

#include <functional>
#include <string>

#include "resolver/hosts/host_list.h"

namespace tpurun {

inline constexpr const char* kAllocationHelp =
    "run tpurun under sbatch or salloc; to run on this machine, use --local";

/// `variable` gives a variable's value. A host has slots only if the allocation has asked for tasks.
HostEntries read_allocation(const std::function<std::string(const char*)>& variable, const Place& named_at,
                            Diagnostics& diagnostics);

}  // namespace tpurun
