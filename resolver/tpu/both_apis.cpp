#include "resolver/tpu/both_apis.h"

#include <fmt/core.h>

#include <future>

#include "resolver/tpu/api.h"
#include "resolver/tpu/topology.h"

namespace tpurun::google {
namespace {

using Kind = TpuName::Kind;

/// The VM from which a TPU Node is driven usually has that TPU's name.
bool is_plainly_no_tpu(const Fleet& fleet) {
  return std::ranges::any_of(fleet.instances, [](const Instance& each) {
    return !each.machine_type.empty() && chips_of_machine(each.machine_type) == 0;
  });
}

/// Empty if it is ready. Throws if waiting cannot help.
std::string obstacle(const Fleet& fleet) {
  const std::string& name = fleet.exact.name;
  if (fleet.slice_state == "FAILED")
    throw TpuError(Problem::tpu_preempted,
                   fmt::format("the slice {} is FAILED, as it is after a preemption or a stop", name),
                   "delete its group, and create it anew");
  for (const Instance& instance : fleet.instances) {
    if (instance.is_stopped() && fleet.exact.kind == Kind::instance)
      throw TpuError(Problem::tpu_stopped, fmt::format("the TPU {} is {}", name, instance.status),
                     fmt::format("gcloud compute instances start {} --zone={} --project={}", name,
                                 instance.zone, instance.project));
  }
  if (!fleet.slice_state.empty() && fleet.slice_state != "ACTIVE")
    return fmt::format("the slice {} is {}", name, fleet.slice_state);
  const auto running = static_cast<size_t>(std::ranges::count_if(fleet.instances, &Instance::runs));
  if (running > 0 && running == fleet.target_size && running == fleet.instances.size()) return {};
  return fmt::format("{} of the {} of the TPU {} are running", running,
                     counted(fleet.target_size, "instance"), name);
}

Found slice_of(const Fleet& fleet) {
  if (is_plainly_no_tpu(fleet))
    throw TpuError(
        Problem::tpu_not_found,
        fmt::format("{} has no TPU chips: it is of the type {}", fleet.path, fleet.instances[0].machine_type),
        "name GPU and CPU machines with `instances`");
  Found found{.awaited = obstacle(fleet), .exact = fleet.exact};
  if (!found.awaited.empty()) return found;
  const Instance& first = fleet.instances[0];
  TpuNode node{.slice = {.name = fleet.exact.name,
                         .project = first.project,
                         .zone = first.zone,
                         .id = fleet.id,
                         .type = type_of_machines(first.machine_type, fleet.instances.size()),
                         .compute_path = fleet.path},
               .state = "READY",
               .instances = fleet.instances};
  for (const Instance& instance : fleet.instances) {
    node.slice.workers.push_back({instance.internal_address, instance.external_address});
    if (instance.maintenance == "PENDING")
      node.planned_maintenance = first_of({instance.maintenance_start, "some time soon"});
  }
  add_topology(node.slice, fleet.topology);
  node.slice.chips_per_host = chips_of_machine(first.machine_type);
  found.nodes = {std::move(node)};
  return found;
}

/// Such an answer shows that the API has nothing for this user. Any other leaves that open.
bool rules_out(const TpuError& error) {
  using enum Problem;
  return error.kind == tpu_not_found || error.kind == api_disabled || error.kind == tpu_permission ||
         error.kind == tpu_zone;
}

Found only_slice(std::vector<Fleet> fleets, const TpuName& name, Strings paths) {
  if (!std::ranges::all_of(fleets, is_plainly_no_tpu)) std::erase_if(fleets, is_plainly_no_tpu);
  for (const Fleet& fleet : fleets) paths.push_back(fleet.path);
  if (paths.size() > 1) throw ambiguity(name.name, paths, "tpu");
  return slice_of(fleets.at(0));
}

std::string path_of(const TpuName& name) {
  return fmt::format("projects/{}/locations/{}/{}/{}", name.project, name.zone,
                     name.kind == Kind::node ? "nodes" : "queuedResources", name.name);
}

}  // namespace

TpuError ambiguity(const std::string& name, const Strings& paths, const char* key) {
  return {Problem::tpu_ambiguous, fmt::format("{} is the name of each of {}", name, join_some(paths, 16)),
          fmt::format("choose one by its full path, as in `{}: {}`", key, paths.back())};
}

Found search_both_apis(Api& api, const Whereabouts& where, const TpuName& name) {
  if (name.kind == Kind::instance || name.kind == Kind::group) {
    const std::vector<Fleet> fleets = find_fleets(api, where, name, false);
    if (fleets.empty())
      throw TpuError(Problem::tpu_not_found,
                     fmt::format("the TPU {} was not found in {} of the project {}", name.name, where.zone,
                                 where.project),
                     "check its path");
    return only_slice(fleets, name, {});
  }
  if (name.kind != Kind::any) return search(api, where, name);

  const std::string origin = api.credentials().origin();
  auto aside = std::async(std::launch::async, find_fleets, std::ref(api), where, name, true);
  std::optional<Found> found;
  std::optional<TpuError> refusal;
  try {
    found = search(api, where, name);
  } catch (const TpuError& error) {
    if (!rules_out(error)) throw;
    refusal = error;
  }
  std::vector<Fleet> fleets;
  try {
    fleets = origin == api.credentials().origin() ? aside.get() : find_fleets(api, where, name, true);
  } catch (const TpuError& error) {
    // Whoever has a TPU of the older API need not be able to use Compute Engine's.
    if (!found && !rules_out(error)) throw;
    if (refusal && refusal->kind == Problem::tpu_not_found)
      refusal =
          TpuError(refusal->kind,
                   fmt::format("{}; Compute Engine could not be asked: {}", refusal->what(), error.what()),
                   refusal->hint);
  }
  if (found && std::ranges::all_of(fleets, is_plainly_no_tpu)) return *found;
  if (refusal && fleets.empty()) throw TpuError(*refusal);
  return only_slice(fleets, name, found ? Strings{path_of(found->exact)} : Strings{});
}

}  // namespace tpurun::google
