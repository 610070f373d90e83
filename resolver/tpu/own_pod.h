// `tpu: self`: the pod that this machine is a worker of, from the metadata server alone.
#pragma once

#include "resolver/tpu/search.h"

namespace tpurun::google {

/// For a slice of a multislice job it gives no nodes, but the queued resource that has them all.
/// Throws TpuError and Interrupted.
Found find_own_pod(const Settings& settings);

}  // namespace tpurun::google
