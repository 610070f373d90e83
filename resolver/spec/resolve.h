// From a request to a plan. Nothing here logs in anywhere, or asks Google.
#pragma once

#include "resolver/spec/spec.h"
#include "resolver/tpu/cloud.h"

namespace tpurun {

/// A request with its spec read and checked.
struct Draft {
  Request request;
  std::string spec_folder;
  Spec spec;
  Plan plan;  ///< With `spec.tpu` it has no hosts yet.
};

// These give nothing when `diagnostics` has gained an error.
std::optional<Draft> resolve(Request request, Diagnostics& diagnostics);
std::optional<Plan> plan_on_tpu(const Draft& draft, const FoundTpu& found, Diagnostics& diagnostics);

}  // namespace tpurun
