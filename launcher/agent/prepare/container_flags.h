// What of this host a job's container gets: its network, its accelerators, the user and the work folder.
#pragma once

#include <string>

#include "launcher/protocol/container.h"

namespace tpurun::agent {

/// Flags for `run`. It also creates the folders that are mounted, which the engine would make root's.
Strings container_flags(const ContainerWish& wish, const std::string& agent_path, bool is_podman);

}  // namespace tpurun::agent
