// PyTorch: what torchrun would set, except that rank 0 serves the store itself.
#include <algorithm>

#include "resolver/frameworks/seat.h"

namespace tpurun {

void add_torch_variables(const Seat& seat, Variables& variables) {
  const Placement& here = seat.placement();
  const Frameworks& chosen = seat.plan.frameworks;
  // With these, PyTorch/XLA would confine a host's only worker to one chip, cut off from the pod.
  const bool harmful = seat.on_tpu() && here.workers == 1;
  if (!chosen.torch && (harmful || !(chosen.automatic || chosen.xla))) return;
  const std::string rank = std::to_string(seat.rank());
  const std::string world_size = std::to_string(seat.layout.world_size);
  variables.insert(variables.end(), {
                                        {"RANK", rank},
                                        {"WORLD_SIZE", world_size},
                                        {"LOCAL_WORLD_SIZE", std::to_string(here.workers)},
                                        {"GROUP_RANK", std::to_string(seat.host)},
                                        {"GROUP_WORLD_SIZE", std::to_string(seat.layout.hosts.size())},
                                        {"ROLE_NAME", "default"},
                                        {"ROLE_RANK", rank},
                                        {"ROLE_WORLD_SIZE", world_size},
                                        {"MASTER_ADDR", here.master_address},
                                        {"MASTER_PORT", port_text(seat.layout.master_port)},
                                        {"TORCHELASTIC_RESTART_COUNT", std::to_string(seat.plan.attempt)},
                                        {"TORCHELASTIC_MAX_RESTARTS", std::to_string(seat.plan.restart.most)},
                                        {"TORCHELASTIC_USE_AGENT_STORE", "False"},
                                        {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", Variable::Mode::fallback},
                                    });
  // PyTorch/XLA's store is served by the runtime's process 0, which it finds only if no address is given.
  // The hook gives the address to a program that turns out to need it.
  if (seat.has_one_chip()) variables.erase(std::ranges::find(variables, "MASTER_ADDR", &Variable::name));
  // These two tell Lightning and Accelerate that each GPU has its process already.
  if (chosen.torch || seat.layout.world_size > 1 || here.gpus <= 1) {
    variables.push_back({"LOCAL_RANK", std::to_string(seat.local_rank)});
    variables.push_back({"TORCHELASTIC_RUN_ID", seat.layout.run_id});
  }
}

}  // namespace tpurun
