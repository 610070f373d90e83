// Which host has a slow link, going by measurements between pairs of hosts.
#pragma once

#include "launcher/diagnosis/fitness.h"

namespace tpurun {

struct PairMeasured {
  size_t from = 0, to = 0;
  int64_t bytes_per_second = 0, round_trip_microseconds = 0;
};

/// A slow partner slows a measurement too, so each figure is the host's best. It is 0 if there is none.
struct HostSpeed {
  int64_t sends = 0, receives = 0, round_trip_microseconds = 0;
};

/// Rounds of senders and receivers, in which no host appears twice. Each host meets its two neighbours.
std::vector<std::vector<PairMeasured>> pair_hosts(const std::vector<size_t>& hosts);
std::vector<HostSpeed> speeds_of(size_t hosts, const std::vector<PairMeasured>& measured);
HostProblems find_slow_links(const std::vector<HostSpeed>& speeds);
/// "940 Mbit/s".
std::string format_rate(int64_t bytes_per_second);

}  // namespace tpurun
