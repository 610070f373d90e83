#include "resolver/tpu/node.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/network.h"
#include "resolver/tpu/error.h"
#include "resolver/tpu/json.h"
#include "resolver/tpu/settings.h"
#include "resolver/tpu/topology.h"

namespace tpurun::google {
namespace {

std::string address_at(const Json& json, const char* path) {
  const std::string text = text_at(json, path);
  return Endpoint::parse(text, 0) ? text : "";
}

/// In the API's order, which is the workers'. A VM with several networks has an endpoint on each.
std::vector<TpuWorker> read_workers(const Json& node) {
  const size_t networks = std::max<size_t>(at(node, "/networkConfigs").size(), 1);
  std::vector<TpuWorker> workers;
  size_t index = 0;
  for (const Json& endpoint : at(node, "/networkEndpoints")) {
    if (index++ % networks != 0) continue;
    TpuWorker worker{address_at(endpoint, "/ipAddress"), address_at(endpoint, "/accessConfig/externalIp")};
    worker.port = static_cast<int>(parse_integer(text_at(endpoint, "/port")).value_or(worker.port));
    workers.push_back(std::move(worker));
  }
  return workers;
}

}  // namespace

bool is_plain_name(std::string_view text) {
  return !text.empty() && text.size() <= 200 && std::isalnum(static_cast<unsigned char>(text[0])) != 0 &&
         std::ranges::all_of(text, [](char c) {
           return std::isalnum(static_cast<unsigned char>(c)) != 0 || contains("-_.:", {&c, 1});
         });
}

void add_topology(Slice& slice, const std::string& shape) {
  const std::optional<Topology> topology = topology_of(slice.type, shape);
  if (!topology) return;
  // An eight-chip slice may be one VM or two.
  const auto seen = static_cast<int>(slice.workers.size());
  const int hosts = topology->hosts == 1 && topology->chips == 8 && seen == 2 ? 2 : topology->hosts;
  slice.chips_per_host = topology->chips / hosts;
  slice.chip_grid = topology->chip_grid;
}

TpuNode read_node(const Json& json) {
  const std::string path = text_at(json, "/name");
  const auto parts = split(path, '/');
  if (parts.size() != 6 || !std::ranges::all_of(parts, is_plain_name))
    throw TpuError(Problem::api_error, "Google's tpu API answered with something that is no TPU");
  const std::string shape = text_at(json, "/acceleratorConfig/topology");
  const std::string version = text_at(json, "/apiVersion");
  const std::string id = text_at(json, "/id");
  TpuNode node{
      .slice = {.name = std::string(parts[5]),
                .project = std::string(parts[1]),
                .zone = std::string(parts[3]),
                .id = is_plain_name(id) ? id : "",
                .type = first_of({text_at(json, "/acceleratorType"),
                                  type_of(text_at(json, "/acceleratorConfig/type"), shape), "unknown"}),
                .runtime_version = text_at(json, "/runtimeVersion"),
                .queued_resource = text_at(json, "/queuedResource"),
                .workers = read_workers(json)},
      .state = first_of({text_at(json, "/state"), "STATE_UNSPECIFIED"}),
      .health = text_at(json, "/health"),
      .health_description = text_at(json, "/healthDescription"),
      .is_remote = version.empty() || version.starts_with("V1") || version == "API_VERSION_UNSPECIFIED",
      .in_multislice = at(json, "/multisliceNode") == true};
  node.under_maintenance = node.health == "UNHEALTHY_MAINTENANCE" ||
                           text_at(json, "/upcomingMaintenance/maintenanceStatus") == "ONGOING";
  if (text_at(json, "/upcomingMaintenance/maintenanceStatus") == "PENDING")
    node.planned_maintenance =
        first_of({text_at(json, "/upcomingMaintenance/windowStartTime"), "some time soon"});
  if (const std::string flag = text_at(json, "/metadata/enable-oslogin"); !flag.empty())
    node.os_login = lower(flag) == "true";
  add_topology(node.slice, shape);
  return node;
}

std::string gcloud_target(const Slice& slice) {
  return fmt::format("{} --zone={} --project={}", slice.name, slice.zone, slice.project);
}

}  // namespace tpurun::google
