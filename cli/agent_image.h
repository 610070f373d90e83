#pragma once

#include "launcher/transport/bootstrap.h"

namespace tpurun {

/// The agents that the build has put inside this program.
AgentImages embedded_agents();

}  // namespace tpurun
