// libtpu. With one process on each host of one slice it finds all it needs in the VM's metadata, and gets
// nothing from here.
#include <fmt/core.h>

#include "base/network.h"
#include "resolver/frameworks/seat.h"

namespace tpurun {
namespace {

constexpr int kFirstProcessPort = 8476;

void add_multislice_variables(const Tpu& tpu, PodPlace place, Variables& variables) {
  variables.push_back({"MEGASCALE_NUM_SLICES", std::to_string(tpu.slices.size())});
  variables.push_back({"MEGASCALE_SLICE_ID", std::to_string(place.slice)});
  variables.push_back({"MEGASCALE_COORDINATOR_ADDRESS", tpu.slices[0].workers[0].internal_address});
  variables.push_back({"MEGASCALE_PORT", "8081", Variable::Mode::fallback});
}

void add_one_chip_variables(const Seat& seat, const Slice& slice, PodPlace place, Variables& variables) {
  const int per_host = seat.placement().workers;
  Strings addresses;
  for (const TpuWorker& worker : slice.workers) {
    for (int i = 0; i < per_host; ++i)
      addresses.push_back(with_port(worker.internal_address, std::to_string(kFirstProcessPort + i)));
  }
  const std::string all = join(addresses, ",");
  if (slice.chip_grid.empty() || all.size() > kLongestValue) return;
  variables.insert(
      variables.end(),
      {{"TPU_VISIBLE_CHIPS", std::to_string(seat.local_rank)},
       {"TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1"},
       {"TPU_PROCESS_BOUNDS", slice.chip_grid},
       {"TPU_PROCESS_ADDRESSES", all},
       {"TPU_PROCESS_PORT", std::to_string(kFirstProcessPort + seat.local_rank)},
       {"CLOUD_TPU_TASK_ID", std::to_string((static_cast<int>(place.worker) * per_host) + seat.local_rank)}});
}

}  // namespace

void add_libtpu_variables(const Seat& seat, Variables& variables) {
  const Frameworks& chosen = seat.plan.frameworks;
  const std::optional<PodPlace> place = seat.plan.hosts[seat.host].pod_place;
  if (!place || !chosen.any()) return;
  if (seat.plan.tpu.joined_by_launcher) add_multislice_variables(seat.plan.tpu, *place, variables);
  // PyTorch/XLA works these out itself, and JAX does not.
  if (seat.has_one_chip() && (chosen.automatic || chosen.jax))
    add_one_chip_variables(seat, seat.plan.tpu.slices[place->slice], *place, variables);
}

}  // namespace tpurun
