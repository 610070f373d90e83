// From a request to a plan. Nothing here logs in anywhere.
#pragma once

#include "resolver/hosts/diagnostics.h"
#include "resolver/plan/plan.h"
#include "resolver/spec/request.h"

namespace tpurun {

/// Nothing when `diagnostics` has gained an error.
std::optional<Plan> resolve(const Request& request, Diagnostics& diagnostics);

}  // namespace tpurun
