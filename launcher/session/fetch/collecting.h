// What `tpurun fetch` brings: the files of a run that is live or has ended, without disturbing it.
#pragma once

#include "launcher/session/fetch/fetching.h"

namespace tpurun {

/// Gives what went wrong. Blocks; throws UsageError and Interrupted.
std::optional<Finding> collect_files(const std::string& run_directory, FetchOptions options,
                                     AgentImages agent, const Say& say);

}  // namespace tpurun
