#include "resolver/tpu/compute.h"

#include <fmt/core.h>

#include "base/network.h"
#include "base/parallel.h"
#include "resolver/tpu/api.h"
#include "resolver/tpu/error.h"
#include "resolver/tpu/http.h"
#include "resolver/tpu/json.h"
#include "resolver/tpu/search.h"

namespace tpurun::google {
namespace {

using Kind = TpuName::Kind;

TpuError nonsense(const char* wanted) {
  return {Problem::api_error,
          fmt::format("Google's compute API answered with something that is no {}", wanted)};
}

/// The six parts of "projects/P/zones/Z/instances/NAME", with which a URL ends.
Strings parts_of(const std::string& url, const char* wanted) {
  const auto parts = split(std::string_view(url).substr(std::min(url.find("projects/"), url.size())), '/');
  if (parts.size() != 6 || !std::ranges::all_of(parts, is_plain_name)) throw nonsense(wanted);
  return {parts.begin(), parts.end()};
}

Instance instance_at(const std::string& url) {
  const Strings parts = parts_of(url, "instance");
  return {parts[1], parts[3], parts[5]};
}

Instance read_instance(const Json& json, Instance instance) {
  const auto address = [&](const char* path) {
    return Endpoint::parse(text_at(json, path), 0) ? text_at(json, path) : "";
  };
  instance.id = text_at(json, "/id");
  instance.status = text_at(json, "/status");
  if (!is_plain_name(instance.id) || instance.status.empty()) throw nonsense("instance");
  instance.machine_type = split(text_at(json, "/machineType"), '/').back();
  instance.internal_address =
      first_of({address("/networkInterfaces/0/networkIP"), address("/networkInterfaces/0/ipv6Address")});
  instance.external_address = address("/networkInterfaces/0/accessConfigs/0/natIP");
  instance.maintenance = text_at(json, "/resourceStatus/upcomingMaintenance/maintenanceStatus");
  instance.maintenance_start = text_at(json, "/resourceStatus/upcomingMaintenance/windowStartTime");
  instance.last_start = text_at(json, "/lastStartTimestamp");
  for (const Json& item : at(json, "/metadata/items")) {
    const std::string value = text_at(item, "/value");
    if (text_at(item, "/key") == "enable-oslogin") instance.os_login = lower(value) == "true";
    if (text_at(item, "/key") == "agent-worker-number")
      instance.worker = static_cast<int>(parse_integer(value).value_or(-1));
  }
  if (const Json& flag = at(json, "/resourceStatus/effectiveInstanceMetadata/enableOsloginMetadataValue");
      flag.is_boolean())
    instance.os_login = flag.get<bool>();
  return instance;
}

/// `call.path` ends in a query.
void for_each_page(Api& api, const Call& call, const std::function<void(const Json&)>& take) {
  std::string token;
  for (int pages = 0; pages < kMostPages; ++pages) {
    Call next = call;
    if (!token.empty()) next.path += "&pageToken=" + url_encode(token);
    const Json page = api.call(next);
    take(page);
    token = text_at(page, "/nextPageToken");
    if (token.empty()) return;
  }
  throw TpuError(Problem::api_error, "Google's list of instances does not end");
}

/// Of all zones and regions.
std::vector<Json> list_everywhere(Api& api, Call call, const std::string& project,
                                  const std::string& collection, const std::string& filter) {
  std::vector<Json> all;
  call.path = fmt::format("projects/{}/aggregated/{}?filter={}", project, collection, url_encode(filter));
  for_each_page(api, call, [&](const Json& page) {
    for (const Json& scope : at(page, "/items")) {
      for (const Json& item : at(scope, ("/" + collection).c_str())) all.push_back(item);
    }
  });
  return all;
}

Fleet open_group(Api& api, Call call, const Json& group, const Strings& parts) {
  const std::optional<int64_t> size = parse_integer(text_at(group, "/targetSize"));
  if (!size || *size < 0) throw nonsense("instance group");
  Fleet fleet{{Kind::group, parts[5], parts[1], parts[3]},
              join(parts, "/"),
              text_at(group, "/id"),
              static_cast<size_t>(*size),
              text_at(group, "/status/appliedAcceleratorTopologies/0/acceleratorTopology"),
              text_at(group, "/status/appliedAcceleratorTopologies/0/state")};
  call.path = fleet.path + "/listManagedInstances?maxResults=500";
  call.body = "";
  std::vector<bool> is_settled;
  for_each_page(api, call, [&](const Json& page) {
    for (const Json& member : at(page, "/managedInstances")) {
      const std::string action = text_at(member, "/currentAction");
      // One that has yet to be made may have no URL, and one that leaves is no member.
      if (text_at(member, "/instance").empty() || action == "DELETING" || action == "ABANDONING") continue;
      fleet.instances.push_back(instance_at(text_at(member, "/instance")));
      is_settled.push_back(action != "RECREATING" && action != "RESTARTING" && action != "STOPPING");
    }
  });
  for_each_at_once(fleet.instances.size(), kMostCallsAtOnce, [&](size_t i) {
    Instance& instance = fleet.instances[i];
    instance = get_instance(api, instance.path(), call.patience).value_or(instance);
    if (!is_settled[i] && instance.status == "RUNNING") instance.status = "REPAIRING";
  });
  std::ranges::sort(fleet.instances, {}, &Instance::name);
  return fleet;
}

Fleet open_fleet(Api& api, const Call& call, const Json& json, const std::string& url) {
  const Strings parts = parts_of(url, "instance or group");
  if (parts[4] != "instances") return open_group(api, call, json, parts);
  const Instance instance = read_instance(json, instance_at(url));
  return {.exact = {Kind::instance, instance.name, instance.project, instance.zone},
          .path = instance.path(),
          .id = instance.id,
          .instances = {instance}};
}

bool is_region(const std::string& place) { return std::ranges::count(place, '-') < 2; }

Strings places_in(const Whereabouts& where, const TpuName& name) {
  Strings places;
  const bool is_zone = !is_region(where.zone);
  if (is_zone && name.kind != Kind::group) places.push_back("zones/" + where.zone + "/instances/");
  if (name.kind == Kind::instance) return places;
  if (is_zone) places.push_back("zones/" + where.zone + "/instanceGroupManagers/");
  // A full path says which of the two it is.
  if (!is_zone || name.zone.empty())
    places.push_back("regions/" + (is_zone ? where.zone.substr(0, where.zone.rfind('-')) : where.zone) +
                     "/instanceGroupManagers/");
  return places;
}

}  // namespace

std::optional<Instance> get_instance(Api& api, const std::string& path, std::optional<Duration> patience) {
  const Json json = api.call({.service = "compute", .path = path, .patience = patience});
  return json.is_null() ? std::nullopt : std::optional(read_instance(json, instance_at(path)));
}

std::vector<Fleet> find_fleets(Api& api, const Whereabouts& where, const TpuName& name, bool is_aside) {
  const Call call{.service = "compute",
                  .patience = is_aside ? std::optional(kSidePatience) : std::nullopt,
                  .may_change_account = !is_aside};
  const Strings places = where.zone.empty() ? Strings{} : places_in(where, name);
  std::vector<std::optional<Fleet>> found(places.size());
  for_each_at_once(places.size(), kMostCallsAtOnce, [&](size_t i) {
    Call own = call;
    own.path = fmt::format("projects/{}/{}{}", where.project, places[i], name.name);
    if (const Json json = api.call(own); !json.is_null()) found[i] = open_fleet(api, call, json, own.path);
  });
  std::vector<Fleet> fleets;
  for (std::optional<Fleet>& fleet : found) {
    if (fleet) fleets.push_back(*std::move(fleet));
  }
  if (!fleets.empty() || (!where.zone.empty() && !where.zone_is_guess)) return fleets;
  for (const auto& [kind, collection] :
       {std::pair(Kind::group, "instanceGroupManagers"), {Kind::instance, "instances"}}) {
    if (name.kind != Kind::any && name.kind != kind) continue;
    for (const Json& item :
         list_everywhere(api, call, where.project, collection, fmt::format(R"(name="{}")", name.name))) {
      if (text_at(item, "/name") == name.name)
        fleets.push_back(open_fleet(api, call, item, text_at(item, "/selfLink")));
    }
  }
  return fleets;
}

std::vector<Instance> find_labelled(Api& api, const Whereabouts& where,
                                    const std::map<std::string, std::string>& labels) {
  Strings terms;
  for (const auto& [key, value] : labels) terms.push_back(fmt::format(R"((labels.{}="{}"))", key, value));
  std::vector<Instance> instances;
  for (const Json& item :
       list_everywhere(api, {.service = "compute"}, where.project, "instances", join(terms, " "))) {
    const Instance instance = read_instance(item, instance_at(text_at(item, "/selfLink")));
    const auto is_there = [&](const auto& label) {
      return text_at(item, ("/labels/" + label.first).c_str()) == label.second;
    };
    if (std::ranges::all_of(labels, is_there) &&
        (where.zone_is_guess || instance.zone.starts_with(where.zone)))
      instances.push_back(instance);
  }
  std::ranges::sort(instances, {}, &Instance::name);
  return instances;
}

}  // namespace tpurun::google
