// A TPU as the API describes it.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "base/text.h"
#include "resolver/plan/tpu.h"
#include "resolver/tpu/compute.h"

namespace tpurun::google {

struct TpuNode {
  Slice slice;
  std::string state, health, health_description;
  bool is_remote = false, in_multislice = false;
  bool under_maintenance = false;
  std::vector<Instance> instances;  ///< Of a slice that is Compute Engine's, in no order.
  std::string planned_maintenance;
  std::optional<bool> os_login;  ///< Nothing if the project decides.

  bool is_preempted() const { return state == "PREEMPTED" || state == "TERMINATED"; }
  bool is_healthy() const { return health.empty() || health == "HEALTHY" || health == "HEALTH_UNSPECIFIED"; }
};

/// Throws TpuError if the reply is no TPU.
TpuNode read_node(const nlohmann::json& json);
/// Fills in what follows from the slice's type. `shape` is the API's topology, or empty.
void add_topology(Slice& slice, const std::string& shape);
/// The flags with which gcloud finds it: "NAME --zone=Z --project=P".
std::string gcloud_target(const Slice& slice);
/// Whether `text` can be part of a resource's path, and so of a URL or a command, as it is.
bool is_plain_name(std::string_view text);

}  // namespace tpurun::google
