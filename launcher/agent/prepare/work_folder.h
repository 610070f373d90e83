// Which folder of a host a job works in.
#pragma once

#include "resolver/plan/plan.h"

namespace tpurun::agent {

/// The default folder belongs to the first project that uses it, and any other project of that name gets one
/// with a suffix. If the folder is one that tpurun makes, it exists afterwards, disk permitting.
std::string find_work_folder(const Workdir& workdir, const std::string& home);

}  // namespace tpurun::agent
