// A sync outside an attempt: one tree to one host.
#pragma once

#include "launcher/session/hosts/host_group.h"
#include "launcher/supervisor/events.h"
#include "launcher/sync/source_tree.h"

namespace tpurun {

/// `host` is the plan's only one. `tree` may be null. Gives the work folder's full path there. Blocks; throws
/// std::runtime_error and Interrupted.
std::string push_tree(Fleet& fleet, HostGroup& host, const Plan& plan, const sync::SourceTree* tree,
                      const std::string& run_id, const Say& say);

}  // namespace tpurun
