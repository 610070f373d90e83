// What `activate` changes besides variables: the limits of `ulimit`, and the mask of `umask`.
#pragma once

#include "base/text.h"

namespace tpurun::agent {

/// This process's, as an entry for an environment.
std::string limits_entry();
/// Makes those of such an entry this process's, and removes the entry.
void adopt_limits(Strings& environment);
/// InfiniBand needs it.
void raise_locked_memory_limit();

}  // namespace tpurun::agent
