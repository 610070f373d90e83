// The versions of the Python that a job's command would get, and of its packages.
#pragma once

#include "launcher/agent/prepare/environment.h"
#include "launcher/agent/workers/keeper.h"

namespace tpurun::agent {

/// It writes what it finds to `result_fd`.
Program versions_program(const Strings& packages, const Command& command, const Environment& environment,
                         const std::string& folder, const std::string& agent_path, int result_fd);
/// Those that are installed.
std::vector<Package> read_versions(int result_fd);

}  // namespace tpurun::agent
