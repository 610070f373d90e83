// A group lists its instances in no order, so each host is asked for its worker's number.
#include <fmt/core.h>

#include "resolver/tpu/cloud.h"
#include "resolver/tpu/error.h"

namespace tpurun {

void order_workers(FoundTpu& found, const std::vector<int>& numbers, const TpuWish& wish) {
  const std::vector<Slice> listed = found.tpu.slices;
  std::map<std::pair<size_t, size_t>, PodHost> ordered;
  for (size_t i = 0; i < found.hosts.size(); ++i) {
    PodHost host = found.hosts[i];
    const auto [index, position] = host.place;
    const Slice& slice = listed[index];
    const int number =
        slice.compute_path.empty() || slice.workers.size() == 1 ? static_cast<int>(position) : numbers.at(i);
    if (number < 0)
      throw TpuError(
          Problem::tpu_workers,
          fmt::format("the metadata of {} has no agent-worker-number, so its place in {} is unknown",
                      host.name, slice.name),
          "name a group that is no slice with `instances`");
    host.place.worker = static_cast<size_t>(number);
    const auto [entry, is_new] = ordered.try_emplace({index, host.place.worker}, host);
    if (!is_new || host.place.worker >= slice.workers.size())
      throw TpuError(Problem::tpu_workers,
                     is_new ? fmt::format("{} says that it is worker {}, but {} has only {}", host.name,
                                          number, slice.name, counted(slice.workers.size(), "host"))
                            : fmt::format("{} and {} both say that they are worker {} of {}",
                                          entry->second.name, host.name, number, slice.name),
                     "name a group that is no slice with `instances`");
    found.tpu.slices[index].workers[host.place.worker] = slice.workers[position];
  }
  found.hosts.clear();
  for (auto& [place, host] : ordered) {
    if (wish.includes(place.second)) found.hosts.push_back(std::move(host));
  }
  found.is_unordered = false;
}

}  // namespace tpurun
