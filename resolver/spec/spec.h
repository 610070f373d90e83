// The top level of a spec, as it was written: no flag is applied and no other file is read yet.
#pragma once

#include "resolver/spec/cluster.h"
#include "resolver/spec/ports.h"
#include "resolver/spec/services.h"
#include "resolver/spec/tpu.h"

namespace tpurun {

struct Spec {
  Plan plan;  ///< The keys that need no further resolving.
  bool has_command = false;
  Place command_place;
  std::optional<bool> launches_on_chief;
  bool slurm = false;
  Place slurm_place, transport_place;
  std::optional<PodWish> pods;
  std::optional<BatchWish> batch;
  Place scheduler_place;
  bool has_controller = false;  ///< Its tpurun is to run in a pod.
  bool says_here = false;
  std::optional<std::vector<NodeSpec>> nodes;
  std::vector<NodeSpec> spares;
  Place spares_place, min_nodes_place;
  std::string hostfile;
  Place hostfile_place;
  std::optional<TpuWish> tpu;  ///< Of `tpu` or `instances`.
  Place tpu_place;
  std::optional<Slots> procs_per_node;
  SshSpec ssh;
  Strings forward_env;
  Place sync_place, data_place, checkpoints_place;
  std::optional<bool> continues_on_disconnect;
  bool says_when = false;
  std::vector<ServiceSpec> services;
  std::vector<PortSpec> ports;
  Place queue_place;

  bool names_hosts() const { return nodes || !hostfile.empty() || slurm || pods || batch; }
};

Spec read_spec(const Reader& root);

}  // namespace tpurun
