// Hostfiles in the forms of Open MPI, MPICH, DeepSpeed, Horovod and PBS.
#pragma once

#include "resolver/hosts/host_list.h"

namespace tpurun {

HostEntries parse_hostfile(const std::shared_ptr<const Source>& source, Diagnostics& diagnostics);

}  // namespace tpurun
