#include "resolver/frameworks/environment.h"

#include <algorithm>
#include "base/folding.h"
#include "base/text.h"

namespace tpurun {
namespace {

void append(Variables& variables, const Variables& more) {
  variables.insert(variables.end(), more.begin(), more.end());
}

void add_job_variables(const Plan& plan, const Layout& layout, size_t host, const std::string& hosts,
                       Variables& variables) {
  append(variables, {
                        {"TPURUN_WORLD_SIZE", std::to_string(layout.world_size)},
                        {"TPURUN_LOCAL_WORLD_SIZE", std::to_string(layout.hosts[host].workers)},
                        {"TPURUN_NODE_RANK", std::to_string(host)},
                        {"TPURUN_NUM_NODES", std::to_string(layout.hosts.size())},
                        {"TPURUN_MASTER_ADDR", layout.hosts[host].master_address},
                        {"TPURUN_MASTER_PORT", port_text(layout.master_port)},
                        {"TPURUN_RUN_ID", layout.run_id},
                        {"TPURUN_ATTEMPT", std::to_string(plan.attempt)},
                        {kFoldedHostsVariable, hosts},
                        {"PYTHONUNBUFFERED", "1"},
                    });
  if (!plan.git.commit.empty()) variables.push_back({"TPURUN_GIT_COMMIT", plan.git.commit});
}

void add_tuning_variables(const Seat& seat, Variables& variables) {
  const Placement& here = seat.placement();
  if (!seat.plan.frameworks.any()) return;
  if (here.workers > 1) {
    const std::string threads =
        here.cpus > 0 ? std::to_string(std::max(1, here.cpus / here.workers)) : kUnknown;
    variables.push_back({"OMP_NUM_THREADS", threads, Variable::Mode::fallback});
  }
  // Left alone, Gloo listens on the address of the host's own name, which is often 127.0.1.1.
  if (seat.layout.hosts.size() > 1 && !here.interface.empty() && !seat.plan.launches_on_chief) {
    variables.push_back({"GLOO_SOCKET_IFNAME", here.interface, Variable::Mode::fallback});
    if (!seat.on_tpu()) variables.push_back({"NCCL_SOCKET_IFNAME", here.interface, Variable::Mode::fallback});
  }
}

/// A framework that is told its device fails without it, where it would otherwise fall back to the CPU.
void add_device_variables(const Seat& seat, Variables& variables) {
  const std::string& device = seat.plan.require.device;
  if (device.empty() || seat.plan.tpu.is_remote || !seat.plan.hosts[seat.host].trains()) return;
  const std::string platform = device == "gpu" ? "cuda" : device;
  variables.push_back({"JAX_PLATFORMS", device == "cpu" ? platform : platform + ",cpu"});
  variables.push_back({"PJRT_DEVICE", upper(platform)});
  if (device == "cpu") variables.push_back({"CUDA_VISIBLE_DEVICES", ""});
}

void add_user_variables(const Plan& plan, size_t host, Variables& variables) {
  append(variables, plan.forwarded_by_name);
  append(variables, plan.env);
  append(variables, plan.hosts[host].env);
}

}  // namespace

std::string folded_hosts(const Plan& plan) {
  Strings names;
  for (const Host& host : plan.hosts) names.push_back(name_among_peers(plan, host));
  return fold_names(names);
}

Variables task_variables(const Plan& plan, const Layout& layout, size_t host, int task,
                         const std::string& hosts) {
  if (task < layout.world_size)
    return worker_variables({plan, layout, host, task - layout.hosts[host].first_rank}, hosts);
  Variables variables = plan.forwarded_by_pattern;
  add_job_variables(plan, layout, host, hosts, variables);
  add_user_variables(plan, host, variables);
  return variables;
}

Variables worker_variables(const Seat& seat, const std::string& hosts) {
  Variables variables = seat.plan.forwarded_by_pattern;
  variables.push_back({"TPURUN_RANK", std::to_string(seat.rank())});
  variables.push_back({"TPURUN_LOCAL_RANK", std::to_string(seat.local_rank)});
  add_job_variables(seat.plan, seat.layout, seat.host, hosts, variables);
  if (seat.plan.starts_each_rank()) {
    for (const auto add : {add_torch_variables, add_xla_variables, add_jax_variables,
                           add_tensorflow_variables, add_mpi_variables, add_slurm_variables})
      add(seat, variables);
  } else {
    add_launcher_variables(seat, variables);
  }
  add_libtpu_variables(seat, variables);
  add_tpu_node_variables(seat, variables);
  add_device_variables(seat, variables);
  add_tuning_variables(seat, variables);
  add_user_variables(seat.plan, seat.host, variables);
  return variables;
}

}  // namespace tpurun
