// --set: a change to the spec from the command line.
#pragma once

#include "resolver/spec/document.h"

namespace tpurun {

/// A copy of `root` with `assignment`, as in "timeouts.job=2h" or "nodes.0.procs=4", applied.
NodePtr with_assignment(const NodePtr& root, const std::string& assignment, Diagnostics& diagnostics);

}  // namespace tpurun
