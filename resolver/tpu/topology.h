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
/// The type of a TPU that was asked for by generation ("V5LITE_POD") and shape; empty if that is not known.
std::string type_of(const std::string& generation, const std::string& shape);

}  // namespace tpurun
