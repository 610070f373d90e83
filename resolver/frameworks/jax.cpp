// JAX reads no variable for its process count or id. The Python hook supplies them when it sees TPURUN_JAX.
#include "base/network.h"
#include "resolver/frameworks/seat.h"

namespace tpurun {

void add_jax_variables(const Seat& seat, Variables& variables) {
  // On a TPU, JAX finds its peers by itself.
  if (!seat.plan.frameworks.jax && (!seat.plan.frameworks.automatic || seat.on_tpu())) return;
  variables.push_back({"JAX_COORDINATOR_ADDRESS",
                       with_port(seat.placement().master_address, port_text(seat.layout.coordinator_port))});
  variables.push_back({"TPURUN_JAX", seat.on_tpu() ? "last" : "first"});
}

}  // namespace tpurun
