// What a plan leaves open until the hosts have answered: rank numbers, addresses and ports.
#pragma once

#include <string>
#include <vector>
#include "resolver/plan/tpu.h"

namespace tpurun {

/// Stands for a value that only a host can tell, when none has been asked.
inline constexpr const char* kUnknown = "\x01";

struct Placement {
  int first_rank = 0;
  int workers = 0;
  int slots = 0;  ///< They differ from the workers where the command is a launcher. 0 when unknown.
  int cpus = 0;   ///< 0 when unknown.
  int gpus = 0;
  int chips = 0;
  std::string address = kUnknown;         ///< Its own, on the route to the chief.
  std::string interface = kUnknown;       ///< Empty if no route was found.
  std::string master_address = kUnknown;  ///< The chief's, as this host reaches it.
  std::vector<int> worker_ports;          ///< A free port for each worker.
  SliceFacts slice;

  /// 0 when unknown.
  int port_of(int local_rank) const {
    const auto index = static_cast<size_t>(local_rank);
    return index < worker_ports.size() ? worker_ports[index] : 0;
  }
};

struct Layout {
  std::string run_id = kUnknown;
  int world_size = 0;
  int master_port = 0;  ///< 0 when unknown.
  int coordinator_port = 0;
  std::vector<Placement> hosts;
  std::vector<size_t> block_ends;  ///< Of each run of hosts with equally many workers.

  /// Gives it the next ranks.
  void add(Placement host) {
    if (hosts.empty() || hosts.back().workers != host.workers) block_ends.emplace_back();
    host.first_rank = world_size;
    world_size += host.workers;
    hosts.push_back(std::move(host));
    block_ends.back() = hosts.size();
  }
};

}  // namespace tpurun
