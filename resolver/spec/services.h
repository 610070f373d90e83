// The key `services`.
#pragma once

#include "resolver/hosts/host_list.h"
#include "resolver/spec/reader.h"

namespace tpurun {

struct ServiceSpec {
  Service service;
  bool everywhere = false;
  HostEntries where;  ///< Empty for the chief.
};

std::vector<ServiceSpec> read_services(const Reader& reader);

/// Adds the services to a plan whose hosts are settled.
void place_services(const std::vector<ServiceSpec>& services, Plan& plan, Diagnostics& diagnostics);

}  // namespace tpurun
