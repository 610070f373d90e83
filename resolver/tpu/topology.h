// What an accelerator type such as v3-256 is made of.
#pragma once

#include <optional>
#include <string>

namespace tpurun {

struct Topology {
  int hosts = 0, chips = 0, cores = 0;
  std::string chip_grid;  ///< "8,16,1"; empty where neither the type nor `shape` tells.
};

/// `shape` is the API's topology, such as "2x2x4", or empty. Nothing for a type that is not known.
std::optional<Topology> topology_of(const std::string& type, const std::string& shape = {});
/// Of a Compute Engine machine type such as ct6e-standard-4t; 0 if it has none.
int chips_of_machine(const std::string& machine_type);
/// The type of a slice of so many such machines.
std::string type_of_machines(const std::string& machine_type, size_t count);
/// The type of a TPU that was asked for by generation ("V5LITE_POD") and shape; empty if that is not known.
std::string type_of(const std::string& generation, const std::string& shape);

}  // namespace tpurun
