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
  Plan plan;  ///< It has no hosts yet if those must be asked for.
};

// These give nothing when `diagnostics` has gained an error.
std::optional<Draft> resolve(Request request, Diagnostics& diagnostics);
/// For the hosts that a scheduler has given, written as for -H.
std::optional<Plan> plan_on_hosts(Draft draft, const Strings& hosts, Diagnostics& diagnostics);
std::optional<Plan> plan_on_tpu(const Draft& draft, const FoundTpu& found, Diagnostics& diagnostics);

}  // namespace tpurun
