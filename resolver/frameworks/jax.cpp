// JAX reads no variable for its process count or id. The Python hook supplies them when it sees TPURUN_JAX.
#include "base/network.h"
#include "resolver/frameworks/seat.h"

namespace tpurun {

void add_jax_variables(const Seat& seat, Variables& variables) {
  const Frameworks& chosen = seat.plan.frameworks;
  const bool on_pod = seat.plan.tpu.hosts_the_workers() || seat.has_one_chip();
  if (!chosen.jax && (!chosen.automatic || (seat.on_tpu() && !on_pod))) return;
  // On a TPU, JAX finds its peers in the VM's metadata, where it expects one process on each host.
  const bool finds_its_peers = seat.on_tpu() && (!on_pod || seat.placement().workers <= 1);
  const std::string coordinator =
      with_port(seat.placement().master_address, port_text(seat.layout.coordinator_port));
  variables.push_back(
      {on_pod && finds_its_peers ? "TPURUN_JAX_COORDINATOR" : "JAX_COORDINATOR_ADDRESS", coordinator});
  variables.push_back({"TPURUN_JAX", finds_its_peers ? "last" : "first"});
  // Otherwise transformers imports torch_xla, which takes the TPU from JAX.
  if (chosen.jax && !chosen.torch && !chosen.xla && seat.on_tpu())
    variables.push_back({"USE_TORCH", "False", Variable::Mode::fallback});
}

}  // namespace tpurun
