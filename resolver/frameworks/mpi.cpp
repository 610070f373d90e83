// MPI: the variables of PMI-1. The agent serves each worker that has TPURUN_PMI_MAPPING, and adds the rest.
#include <fmt/format.h>

#include "base/pmi_limits.h"
#include "resolver/frameworks/seat.h"

namespace tpurun {
namespace {

/// Blocks of the first host, the hosts, and the ranks on each.
std::string process_mapping(const Layout& layout) {
  std::string text = "(vector";
  size_t first = 0;
  for (const size_t end : layout.block_ends) {
    text += fmt::format(",({},{},{})", first, end - first, layout.hosts[first].workers);
    if (text.size() >= pmi::kValueBytes - 1) return {};  // MPICH then compares the hosts' names.
    first = end;
  }
  return text + ")";
}

/// Open MPI 4 takes it for its own job id, which must have bit 15 clear.
std::string flux_job_id(const Seat& seat) {
  if (seat.layout.run_id == kUnknown) return kUnknown;
  const size_t hash = std::hash<std::string>{}(seat.layout.run_id + std::to_string(seat.plan.attempt));
  return std::to_string((hash & 0x7fff'7fffU) | 0x1'0000U);
}

}  // namespace

void add_mpi_variables(const Seat& seat, Variables& variables) {
  const Frameworks& chosen = seat.plan.frameworks;
  if (!chosen.mpi && (!chosen.automatic || seat.layout.world_size == 1 || seat.on_tpu())) return;
  variables.insert(variables.end(), {
                                        {"PMI_RANK", std::to_string(seat.rank())},
                                        {"PMI_SIZE", std::to_string(seat.layout.world_size)},
                                        {"MPI_LOCALRANKID", std::to_string(seat.local_rank)},
                                        {"MPI_LOCALNRANKS", std::to_string(seat.placement().workers)},
                                        {"FLUX_JOB_ID", flux_job_id(seat)},
                                        {"TPURUN_PMI_MAPPING", process_mapping(seat.layout)},
                                    });
}

}  // namespace tpurun
