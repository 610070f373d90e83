#include "resolver/tpu/own_pod.h"

#include <map>

#include "resolver/tpu/error.h"

namespace tpurun::google {
namespace {

/// Lines of `KEY: 'value'`.
std::map<std::string, std::string> read_tpu_env(std::string_view text) {
  std::map<std::string, std::string> values;
  for (const std::string_view line : split(text, '\n')) {
    if (const size_t colon = line.find(':'); colon != std::string_view::npos)
      values[std::string(trim(line.substr(0, colon)))] =
          replace_all(std::string(trim(line.substr(colon + 1))), "'", "");
  }
  return values;
}

/// Each is `name:id:address`, or a bare host name.
std::vector<TpuWorker> workers_at(std::string_view endpoints) {
  std::vector<TpuWorker> workers;
  for (const std::string_view endpoint : split(endpoints, ',')) {
    const std::string_view address = trim(split(endpoint, ':').back());
    if (!is_plain_name(address))
      throw TpuError(Problem::api_error,
                     "cannot read this VM's worker-network-endpoints: " + std::string(endpoint));
    workers.push_back({std::string(address)});
  }
  return workers;
}

}  // namespace

Found find_own_pod(const Settings& settings) {
  const auto attribute = [&](const std::string& key) {
    return settings.metadata("instance/attributes/" + key).value_or("");
  };
  const std::string endpoints = attribute("worker-network-endpoints");
  if (endpoints.empty()) {
    throw TpuError(Problem::not_a_tpu_vm,
                   "`tpu: self` only works on a TPU VM, and no metadata server lists a pod for this machine",
                   "give the TPU's name");
  }
  auto env = read_tpu_env(attribute("tpu-env"));
  const auto value = [&](const char* key, const char* path) {
    const std::string text = env[key].empty() ? settings.metadata(path).value_or("") : env[key];
    return text.substr(text.rfind('/') + 1);
  };
  Slice slice{
      .name = first_of({value("NODE_ID", "instance/attributes/instance-id"), "self"}),
      .project = value("CONSUMER_PROJECT_ID", "project/project-id"),
      .zone = value("ZONE", "instance/zone"),
      .type = first_of({value("ACCELERATOR_TYPE", "instance/attributes/accelerator-type"), "unknown"}),
      .workers = workers_at(endpoints)};
  const bool is_one_of_many = parse_integer(env["MEGASCALE_NUM_SLICES"]).value_or(1) > 1;
  if (const std::string path = is_one_of_many ? attribute("queued-resource-name") : ""; !path.empty())
    return {.exact = {TpuName::Kind::queued_resource, path.substr(path.rfind('/') + 1), slice.project,
                      slice.zone}};
  add_topology(slice, env["TOPOLOGY"]);
  return {.nodes = {{.slice = slice, .state = "READY", .in_multislice = is_one_of_many}},
          .exact = {TpuName::Kind::self}};
}

}  // namespace tpurun::google
