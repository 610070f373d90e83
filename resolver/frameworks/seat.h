// One worker's place in the job: what each framework's variables are computed from.
#pragma once

#include "base/folding.h"
#include "resolver/plan/layout.h"
#include "resolver/plan/plan.h"

namespace tpurun {

struct Seat {
  const Plan& plan;
  const Layout& layout;
  size_t host;
  int local_rank;

  const Placement& placement() const { return layout.hosts[host]; }
  bool on_tpu() const { return placement().chips > 0 || !plan.tpu.slices.empty(); }
  const std::string& tpu_type() const {
    return plan.tpu.hosts_the_workers() ? plan.tpu.slices[0].type : placement().slice.type;
  }
  /// Whether each of the host's devices has a process.
  bool fills_chips(int processes) const {
    return processes > 1 && processes == placement().chips * devices_per_chip(tpu_type());
  }
  bool has_one_chip() const { return fills_chips(placement().workers); }
  int rank() const { return placement().first_rank + local_rank; }
};

inline std::string port_text(int port) { return port > 0 ? std::to_string(port) : kUnknown; }

/// The name under which the other hosts know it. Those of a pod's hosts are tpurun's own.
inline const std::string& name_among_peers(const Plan& plan, const Host& host) {
  if (plan.transport.kind == Transport::Kind::pods) return host.address;
  const std::optional<PodPlace>& place = host.pod_place;
  return place ? plan.tpu.slices[place->slice].workers[place->worker].internal_address : host.name;
}

// A file each. Each decides from the plan's `framework` whether it has anything to add.
void add_torch_variables(const Seat& seat, Variables& variables);
void add_xla_variables(const Seat& seat, Variables& variables);
void add_jax_variables(const Seat& seat, Variables& variables);
void add_libtpu_variables(const Seat& seat, Variables& variables);
void add_tpu_node_variables(const Seat& seat, Variables& variables);
void add_tensorflow_variables(const Seat& seat, Variables& variables);
void add_mpi_variables(const Seat& seat, Variables& variables);
void add_slurm_variables(const Seat& seat, Variables& variables);
/// In place of the frameworks', for a command that starts the ranks itself.
void add_launcher_variables(const Seat& seat, Variables& variables);

}  // namespace tpurun
