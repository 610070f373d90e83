#include "runtime/collectives/collectives.h"

#include <algorithm>
#include <numeric>

namespace tpurun::collectives {

Collectives::Collectives(Fabric& fabric, const std::vector<int>& hosts, int rank, const Tuning& tuning)
    : fabric_(fabric),
      rank_(rank),
      size_(static_cast<int>(hosts.size())),
      tuning_(tuning),
      piece_(piece_for(hosts, tuning)),
      by_host_(hosts.size()) {
  for (const bool small : {false, true}) {
    for (const bool flat : {false, true})
      schedules_.at(small).at(flat) = make_schedule(hosts, rank, small, flat, tuning);
  }
  std::iota(by_host_.begin(), by_host_.end(), 0);
  everyone_ = {by_host_, static_cast<size_t>(rank)};
  std::ranges::stable_sort(by_host_, {}, [&](int member) { return hosts[static_cast<size_t>(member)]; });
}

}  // namespace tpurun::collectives
