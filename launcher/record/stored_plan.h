// spec.json: the spec as it was resolved. Forwarded variables appear by name alone.
#pragma once

#include "resolver/plan/plan.h"

namespace tpurun {

std::string stored_plan_json(const Plan& plan);

}  // namespace tpurun
