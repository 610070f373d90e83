// Reading files for tpurun: a detached run's records, and the outputs that it fetches.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

Peeked peek(const Peek& order);

}  // namespace tpurun::agent
