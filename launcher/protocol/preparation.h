// The orders that get a plan's hosts ready.
#pragma once

#include "launcher/protocol/messages.h"

namespace tpurun {

/// It also asks for the versions of `more_packages`.
Prepare preparation_for(const Plan& plan, size_t host, const Strings& more_packages = {});
/// The order that tries every address of a host that expects probes.
Probe probe_of(const Prepared& listener);

}  // namespace tpurun
