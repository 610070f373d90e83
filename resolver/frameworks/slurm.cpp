// Slurm's own variables count its tasks, which are the agents. Programs that read them mean the workers.
#include "resolver/frameworks/seat.h"

namespace tpurun {

void add_slurm_variables(const Seat& seat, Variables& variables) {
  if (!seat.plan.in_slurm) return;
  const std::string world_size = std::to_string(seat.layout.world_size);
  variables.insert(variables.end(), {
                                        {"SLURM_PROCID", std::to_string(seat.rank())},
                                        {"SLURM_LOCALID", std::to_string(seat.local_rank)},
                                        {"SLURM_NODEID", std::to_string(seat.host)},
                                        {"SLURM_NTASKS", world_size},
                                        {"SLURM_NPROCS", world_size},
                                        {"SLURM_NTASKS_PER_NODE", std::to_string(seat.placement().workers)},
                                        {"SLURM_NNODES", std::to_string(seat.layout.hosts.size())},
                                    });
}

}  // namespace tpurun
