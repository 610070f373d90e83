// Bringing an attempt's outputs home. A file appears whole or not at all.
#pragma once

#include "launcher/session/run_record.h"
#include "launcher/transport/bootstrap.h"

namespace tpurun {

/// `written` has each host's files. Gives what could not be fetched, if anything. Blocks; throws Interrupted.
std::optional<Finding> fetch_outputs(const Plan& plan, const std::vector<std::vector<WrittenFile>>& written,
                                     AgentImage agent, RunRecord& record);

}  // namespace tpurun
