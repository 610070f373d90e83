#include "launcher/sync/rounds.h"

#include <algorithm>
#include <numeric>

namespace tpurun::sync {

std::vector<Intake> plan_round(const std::vector<int64_t>& sizes, const std::vector<Holding>& hosts) {
  // Even an empty file costs a request.
  const auto cost_of = [&](uint32_t file) { return sizes[file] + 4096; };
  const auto is_lacking = [&](uint32_t file) {
    return std::ranges::any_of(hosts,
                               [&](const Holding& host) { return !host.has.empty() && !host.has[file]; });
  };
  std::vector<uint32_t> files;
  int64_t budget = 0;
  for (uint32_t file = 0; file < sizes.size(); ++file) {
    if (is_lacking(file)) budget += cost_of(files.emplace_back(file));
  }
  std::ranges::stable_sort(files, std::greater(), cost_of);

  std::vector<Intake> intakes(files.empty() ? 0 : hosts.size());
  std::vector<int64_t> given(hosts.size());
  std::vector<int64_t> seeded(hosts.size());
  for (const uint32_t file : files) {
    std::vector<size_t> holders;
    std::vector<size_t> takers;
    for (size_t host = 0; host < hosts.size(); ++host) {
      if (hosts[host].has.empty()) continue;
      if (hosts[host].has[file] && !hosts[host].is_cut_off) holders.push_back(host);
      if (!hosts[host].has[file])
        hosts[host].is_cut_off ? intakes[host].from_source.push_back(file) : takers.push_back(host);
    }
    if (holders.empty() && !takers.empty()) {
      const size_t host = std::ranges::min(takers, {}, [&](size_t each) { return seeded[each]; });
      seeded[host] += cost_of(file);
      intakes[host].from_source.push_back(file);
    }
    std::ranges::sort(holders, {}, [&](size_t each) { return given[each]; });
    for (size_t i = 0; i < takers.size() && !holders.empty(); ++i) {
      const size_t holder = holders[i % holders.size()];
      if (given[holder] + cost_of(file) > budget) continue;
      given[holder] += cost_of(file);
      intakes[takers[i]].from_hosts[holder].push_back(file);
    }
  }
  return intakes;
}

}  // namespace tpurun::sync
