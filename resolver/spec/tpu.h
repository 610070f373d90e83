// The `tpu` key, and the flags that beat it.
#pragma once

#include "resolver/spec/reader.h"
#include "resolver/spec/request.h"
#include "resolver/tpu/wish.h"

namespace tpurun {

struct Spec;

TpuWish read_tpu(const Reader& reader);
TpuWish read_instances(const Reader& reader);
/// Leaves `spec.tpu` empty if the job is not for a TPU after all.
void apply_tpu_flags(const Request& request, Spec& spec, Diagnostics& diagnostics);

}  // namespace tpurun
