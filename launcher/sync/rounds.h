// How the files of a data set get to all hosts. Each leaves its source once, for one host. The hosts then get
// it from each other, in rounds in which no host gives more than one whole copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace tpurun::sync {

struct Holding {
  std::vector<bool> has;    ///< For each file. It is empty for a host that takes no part.
  bool is_cut_off = false;  ///< It cannot get files from other hosts.
};

/// What one host gets in a round.
struct Intake {
  std::vector<uint32_t> from_source;
  std::map<size_t, std::vector<uint32_t>> from_hosts;
};

/// Nothing once every host has every file.
std::vector<Intake> plan_round(const std::vector<int64_t>& sizes, const std::vector<Holding>& hosts);

}  // namespace tpurun::sync
