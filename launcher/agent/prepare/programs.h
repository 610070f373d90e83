// The programs that the agent runs before any worker.
#pragma once

#include "launcher/agent/prepare/environment.h"
#include "launcher/agent/workers/keeper.h"

namespace tpurun::agent {

// `activate`: shell that is run as at a prompt, for the sake of the environment that it leaves.

/// The shell writes its final environment to `result_fd`, by calling the agent at `agent_path`.
Program activation_program(const std::string& script, const Environment& environment,
                           const std::string& folder, const std::string& agent_path, int result_fd);

/// Nothing if the shell did not get to its end.
std::optional<Environment> read_activation(int result_fd, const Environment& before);

/// What the agent does when that shell calls it.
int write_activation();

// The versions of the Python that a job's command would get, and of its packages.

/// It writes what it finds to `result_fd`.
Program versions_program(const Strings& packages, const Command& command, const Environment& environment,
                         const std::string& folder, const std::string& agent_path, int result_fd);
/// Those that are installed.
std::vector<Package> read_versions(int result_fd);

}  // namespace tpurun::agent
