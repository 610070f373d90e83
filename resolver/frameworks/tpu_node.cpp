// A TPU Node: its name and every endpoint, for TensorFlow's TPUClusterResolver and PyTorch/XLA's XRT.
#include <fmt/core.h>

#include <utility>

#include "base/network.h"
#include "resolver/frameworks/seat.h"

namespace tpurun {

void add_tpu_node_variables(const Seat& seat, Variables& variables) {
  if (!seat.plan.tpu.is_remote) return;
  const Slice& slice = seat.plan.tpu.slices[0];
  // XRT drives a pod from as many clients as the pod has hosts.
  const bool client_for_each =
      slice.workers.size() > 1 && std::cmp_equal(seat.layout.world_size, slice.workers.size());
  const char* job = client_for_each ? "c_tpu_worker" : "tpu_worker";
  Strings endpoints;
  Strings tasks;
  for (const TpuWorker& worker : slice.workers) {
    const std::string endpoint = with_port(worker.internal_address, std::to_string(worker.port));
    tasks.push_back(fmt::format("{};{};{}", job, tasks.size(), endpoint));
    endpoints.push_back("grpc://" + endpoint);
  }
  variables.push_back({"TPU_NAME", slice.name});
  variables.push_back({"KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS", join(endpoints, ",")});
  if (!client_for_each || seat.rank() == 0) variables.push_back({"XRT_TPU_CONFIG", join(tasks, "|")});
  if (!client_for_each) return;
  variables.insert(variables.end(),
                   {{"XRT_LOCAL_WORKER", fmt::format("{}:{}", job, seat.rank())},
                    {"XRT_MESH_SERVICE_ADDRESS",
                     with_port(seat.placement().master_address, port_text(seat.layout.coordinator_port))},
                    {"XRT_SHARD_WORLD_SIZE", std::to_string(seat.layout.world_size)},
                    {"XRT_SHARD_ORDINAL", std::to_string(seat.rank())},
                    {"TPU_NUM_DEVICES", slice.type.starts_with("v4") ? "4" : "8"}});
}

}  // namespace tpurun
