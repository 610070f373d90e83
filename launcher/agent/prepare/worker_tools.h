// What every worker has with nothing installed: tpurun-ctl, libtpurun, the Python package and the hook.
#pragma once

#include "launcher/agent/prepare/environment.h"

namespace tpurun::agent {

/// Puts them beside the agent, where they are missing. Returns why that failed, or nothing.
std::string unpack_worker_tools(const std::string& agent_path);

/// Gives the command that runs py-spy. Blocks.
Strings unpack_spy(const std::string& agent_path);
std::string python_folder(const std::string& agent_path);
std::string library_folder(const std::string& agent_path);
void add_worker_tools(const std::string& agent_path, Environment& environment);
/// For a job that sets PYTHONPATH itself: has each Python put the hook back there.
void keep_hook(const std::string& agent_path, Environment& environment);

}  // namespace tpurun::agent
