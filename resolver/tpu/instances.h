// `instances`: GPU and CPU machines, of which some may stand by or be missing.
#pragma once

#include "resolver/tpu/compute.h"

namespace tpurun::google {

struct Machines {
  std::vector<Instance> instances;  ///< The spares last.
  size_t spares = 0;
  std::string awaited;  ///< Why too few of them run.
};

/// Throws TpuError and Interrupted.
Machines find_instances(Api& api, const TpuWish& wish);

}  // namespace tpurun::google
