// The keys that ask a scheduler for the machines: `kubernetes`, and `slurm` as a map.
#pragma once

#include "resolver/spec/request.h"
#include "resolver/spec/spec.h"

namespace tpurun {

PodWish read_kubernetes(const Reader& reader);
BatchWish read_batch(const Reader& reader);

/// Settles what follows from either, and says what does not fit it.
void apply_scheduler(const Request& request, Spec& spec, Diagnostics& diagnostics);

}  // namespace tpurun
