// The key `ports`.
#pragma once

#include "resolver/spec/services.h"

namespace tpurun {

struct PortSpec {
  ForwardedPort port;
  std::string service;  ///< Whose `ready.port` it is.
  Place place;
};

std::vector<PortSpec> read_ports(const Reader& reader);
/// Adds the ports to a plan whose hosts and services are settled.
void place_ports(const std::vector<PortSpec>& ports, Plan& plan, Diagnostics& diagnostics);

}  // namespace tpurun
