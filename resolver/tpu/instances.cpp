#include "resolver/tpu/instances.h"

#include <fmt/core.h>

#include <set>

#include "base/parallel.h"
#include "resolver/tpu/api.h"
#include "resolver/tpu/both_apis.h"

namespace tpurun::google {
namespace {

/// One that is missing has no instances, and counts as one that is down.
std::vector<Fleet> find_named(Api& api, const TpuWish& wish, const std::vector<TpuName>& names,
                              bool may_be_missing) {
  std::vector<Fleet> fleets(names.size());
  for_each_at_once(names.size(), kMostCallsAtOnce, [&](size_t i) {
    const Whereabouts where = whereabouts(api, wish, names[i]);
    const std::vector<Fleet> found = find_fleets(api, where, names[i], false);
    Strings paths;
    for (const Fleet& fleet : found) paths.push_back(fleet.path);
    if (found.size() > 1) throw ambiguity(names[i].name, paths, "instances");
    if (found.empty() && !may_be_missing)
      throw TpuError(
          Problem::tpu_not_found,
          fmt::format("there is no instance or group {} in {} of the project {}", names[i].name,
                      where.zone.empty() || where.zone_is_guess ? "any zone" : where.zone, where.project),
          "check the name, and --zone and --project");
    fleets[i] = found.empty() ? Fleet{.instances = {{where.project, where.zone, names[i].name}}} : found[0];
  });
  return fleets;
}

std::string describe_shortfall(const Machines& machines, size_t needed) {
  Strings down;
  for (const Instance& each : machines.instances) {
    if (!each.runs())
      down.push_back(fmt::format(
          "{} is {}", each.name,
          each.maintenance == "ONGOING" ? "under maintenance" : first_of({each.status, "missing"})));
  }
  const size_t running = machines.instances.size() - down.size();
  if (running >= needed) return {};
  return fmt::format("the job needs {}, and {} are running{}{}", counted(needed, "instance"), running,
                     down.empty() ? "" : ": ", join_some(down));
}

}  // namespace

Machines find_instances(Api& api, const TpuWish& wish) {
  Machines machines;
  size_t unmade = 0;
  std::set<std::string> names(wish.spare_names.begin(), wish.spare_names.end());
  const bool has_leeway = wish.fewest > 0 || wish.spare_count > 0 || !names.empty();
  const auto add = [&](const std::vector<Instance>& found) {
    std::ranges::copy_if(found, std::back_inserter(machines.instances),
                         [&](const Instance& each) { return names.insert(each.name).second; });
  };
  for (const Fleet& fleet : find_named(api, wish, wish.names, has_leeway && wish.names.size() > 1)) {
    add(fleet.instances);
    unmade += fleet.target_size - std::min(fleet.target_size, fleet.instances.size());
  }
  if (!wish.labels.empty()) add(find_labelled(api, whereabouts(api, wish, {}), wish.labels));
  if (machines.instances.empty() && !wish.labels.empty())
    throw TpuError(Problem::tpu_not_found, "no instance has those labels",
                   "check `instances.labels`, and --zone and --project");

  const size_t wanted = machines.instances.size() + unmade;
  if (wish.spare_count > 0 && wish.spare_count >= wanted)
    throw TpuError(Problem::spec, fmt::format("`spares` is {}, which leaves none of the {} to train",
                                              wish.spare_count, counted(wanted, "instance")));
  const size_t seats = wanted - wish.spare_count;
  machines.spares = machines.instances.size() - std::min(seats, machines.instances.size());
  std::vector<TpuName> spares;
  for (const std::string& name : wish.spare_names) spares.push_back({TpuName::Kind::instance, name});
  for (const Fleet& fleet : find_named(api, wish, spares, true))
    machines.instances.push_back(fleet.instances.at(0));
  machines.spares += spares.size();
  machines.awaited = describe_shortfall(machines, wish.fewest > 0 ? wish.fewest : std::max<size_t>(seats, 1));
  return machines;
}

}  // namespace tpurun::google
