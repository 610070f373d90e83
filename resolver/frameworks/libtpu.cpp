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

/// As Google's API has said it, or else the host's own metadata.
SliceFacts slice_of(const Seat& seat) {
  if (const std::optional<PodPlace> place = seat.plan.hosts[seat.host].pod_place) {
    const Slice& slice = seat.plan.tpu.slices[place->slice];
    SliceFacts facts{.worker = static_cast<int>(place->worker), .chip_grid = slice.chip_grid};
    for (const TpuWorker& worker : slice.workers) facts.addresses.push_back(worker.internal_address);
    if (!facts.chip_grid.empty()) return facts;
  }
  const Placement& here = seat.placement();
  if (here.slice.worker >= 0 || seat.layout.hosts.size() > 1) return here.slice;
  return {.worker = 0,
          .addresses = {"localhost"},
          .chip_grid = here.chips == 4   ? "2,2,1"
                       : here.chips == 8 ? "2,4,1"
                                         : ""};
}

void add_one_chip_variables(const Seat& seat, Variables& variables) {
  const Frameworks& chosen = seat.plan.frameworks;
  const SliceFacts slice = slice_of(seat);
  const int per_host = seat.placement().slots;
  Strings addresses;
  for (const std::string& address : slice.addresses) {
    for (int i = 0; i < per_host; ++i)
      addresses.push_back(with_port(address, std::to_string(kFirstProcessPort + i)));
  }
  const std::string all = join(addresses, ",");
  if (slice.chip_grid.empty() || all.size() > kLongestValue) return;
  const std::string bounds = slice.chip_grid + (devices_per_chip(seat.tpu_type()) == 2 ? ",2" : "");
  if (chosen.automatic || chosen.torch)
    variables.insert(variables.end(),
                     {{"TORCH_TPU_TOPOLOGY", bounds}, {"TORCH_TPU_SLICEBUILDER_ADDRESSES", all}});
  // PyTorch/XLA works the rest out itself, and JAX does not.
  if (!seat.has_one_chip() || !(chosen.automatic || chosen.jax)) return;
  variables.insert(variables.end(),
                   {{"TPU_VISIBLE_CHIPS", std::to_string(seat.local_rank)},
                    {"TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1"},
                    {"TPU_PROCESS_BOUNDS", bounds},
                    {"TPU_PROCESS_ADDRESSES", all},
                    {"TPU_PROCESS_PORT", std::to_string(kFirstProcessPort + seat.local_rank)},
                    {"CLOUD_TPU_TASK_ID", std::to_string((slice.worker * per_host) + seat.local_rank)}});
}

}  // namespace

void add_libtpu_variables(const Seat& seat, Variables& variables) {
  const std::optional<PodPlace> place = seat.plan.hosts[seat.host].pod_place;
  if (!seat.plan.frameworks.any()) return;
  if (place && seat.plan.tpu.joined_by_launcher) add_multislice_variables(seat.plan.tpu, *place, variables);
  if (seat.fills_chips(seat.placement().slots)) add_one_chip_variables(seat, variables);
}

}  // namespace tpurun
