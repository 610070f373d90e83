// A sync outside a job: one tree to one host.
#pragma once

#include "launcher/session/fetch/downloads.h"
#include "launcher/sync/source_tree.h"

namespace tpurun {

/// The plan has one host, and the work folder. Gives that folder's full path there. Blocks; throws
/// std::runtime_error and Interrupted.
std::string push_tree(const Plan& plan, const sync::SourceTree& tree, AgentImages agent, const Say& say);

}  // namespace tpurun
