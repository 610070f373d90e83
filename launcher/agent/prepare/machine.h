// What this host has: processors, accelerators and addresses.
#pragma once

#include "launcher/agent/prepare/environment.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// It tells apart the files of hosts that share a home.
std::string host_name();
/// Fills in the counts of processors and chips, `network`, and `addresses` with the most promising first.
Prepared survey_machine(const Environment& environment);
/// Where other hosts can call this one on that port.
PeerAddress own_address(int port);

}  // namespace tpurun::agent
