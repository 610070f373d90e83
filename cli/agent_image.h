#pragma once

#include "launcher/transport/bootstrap.h"

namespace tpurun {

/// The agent that the build has put inside this program.
AgentImage embedded_agent();

}  // namespace tpurun
