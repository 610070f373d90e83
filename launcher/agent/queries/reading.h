// Reading files for tpurun: a detached run's records, and the outputs that it fetches.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

FilesRead read_files(const ReadFiles& order);
/// It changes the current folder, and so is only for an agent that has no job.
Listed list_files(const ListFiles& order, const std::string& agent_path);

}  // namespace tpurun::agent
