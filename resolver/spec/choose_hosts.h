// Which hosts a job gets, from the spec's keys and the flags that beat them.
#pragma once

#include "resolver/spec/request.h"
#include "resolver/spec/spec.h"

namespace tpurun {

/// Fills in `spec.plan.hosts`, the chief first. Paths in the spec are relative to `spec_folder`.
/// `found` is the spec's TPU, once that has been looked up.
void choose_hosts(const Request& request, const std::string& spec_folder, Spec& spec, const FoundTpu* found,
                  Diagnostics& diagnostics);

/// `path` as seen from `folder`, with "~" expanded.
std::string local_path(const std::string& path, const std::string& folder, const Request& request);

}  // namespace tpurun
