// PyTorch/XLA, on top of PyTorch's variables. Its own spawner sets these two only where they are unset,
// so they are given only when tpurun starts the process of each chip itself.
#include "resolver/frameworks/seat.h"

namespace tpurun {

void add_xla_variables(const Seat& seat, Variables& variables) {
  const Placement& here = seat.placement();
  const bool wanted = seat.plan.frameworks.xla || (seat.plan.frameworks.automatic &&
                                                   seat.plan.hosts[seat.host].slots.per == Slots::Per::chip);
  if (!wanted || here.workers == 1 || (seat.on_tpu() && !seat.has_one_chip())) return;
  variables.push_back({"PJRT_LOCAL_PROCESS_RANK", std::to_string(seat.local_rank)});
  variables.push_back({"PJRT_LOCAL_PROCESS_COUNT", std::to_string(here.workers)});
}

}  // namespace tpurun
