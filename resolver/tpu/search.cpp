#include "resolver/tpu/search.h"

#include <fmt/core.h>

#include <algorithm>

#include "resolver/hosts/diagnostics.h"
#include "resolver/tpu/error.h"
#include "resolver/tpu/http.h"
#include "resolver/tpu/json.h"

namespace tpurun::google {
namespace {

using Kind = TpuName::Kind;
constexpr int64_t kMostSlices = 4096;

struct Listing {
  std::vector<Json> items;
  Strings unreachable;
};

std::string part_of(const Json& resource, size_t index) {
  const std::string path = text_at(resource, "/name");
  const auto parts = split(path, '/');
  return parts.size() == 6 && is_plain_name(parts[index]) ? std::string(parts[index]) : "";
}
std::string name_of(const Json& resource) { return part_of(resource, 5); }
std::string zone_of(const Json& resource) { return part_of(resource, 3); }

Listing list(Api& api, const Whereabouts& where, const std::string& collection) {
  Listing listing;
  std::string token;
  for (int pages = 0; pages < kMostPages; ++pages) {
    const Json page = api.call({.path = fmt::format("{}/{}?pageSize=500{}{}", where.path(), collection,
                                                    token.empty() ? "" : "&pageToken=", url_encode(token))});
    for (const Json& item : at(page, ("/" + collection).c_str())) listing.items.push_back(item);
    for (const Json& zone : at(page, "/unreachable")) {
      const std::string path = text_at(zone, "");
      const std::string name = path.substr(path.rfind('/') + 1);
      if (std::ranges::count(listing.unreachable, name) == 0) listing.unreachable.push_back(name);
    }
    token = text_at(page, "/nextPageToken");
    if (token.empty()) return listing;
  }
  throw TpuError(Problem::api_error, "Google's list of TPUs does not end");
}

/// Null if there is none.
const Json* only_match(const Listing& listing, const std::string& name) {
  Strings zones;
  const Json* match = nullptr;
  for (const Json& item : listing.items) {
    if (name_of(item) != name) continue;
    zones.push_back(zone_of(item));
    match = &item;
  }
  if (zones.size() > 1)
    throw TpuError(Problem::tpu_ambiguous,
                   fmt::format("there is a TPU {} in each of {}", name, join_some(zones, 16)),
                   "choose one with --zone or `tpu.zone`");
  return match;
}

TpuError not_found(const Whereabouts& where, const std::string& name, const Listing& everywhere) {
  Strings names;
  Strings places;
  std::string hint;
  for (const Json& item : everywhere.items) {
    names.push_back(name_of(item));
    places.push_back(fmt::format("{} ({})", name_of(item), zone_of(item)));
    if (name_of(item) == name) hint = fmt::format("it is in another zone: use --zone {}", zone_of(item));
  }
  if (const std::string near = suggest(name, names); hint.empty() && near.starts_with("did")) hint = near;
  std::string message =
      fmt::format("the TPU {} was not found in {} of the project {}", name,
                  where.zone.empty() ? "any zone" : "the zone " + where.zone, where.project);
  if (!places.empty()) message += "; its TPUs are " + join_some(places, 12);
  if (where.zone.empty() && !everywhere.unreachable.empty()) {
    message += fmt::format("; {} did not answer, so it may be there", join_some(everywhere.unreachable));
    hint = first_of({hint, "name its zone with --zone, or try again"});
  }
  return {Problem::tpu_not_found, message, first_of({hint, "check the name and the project"})};
}

/// The server may list every slice, or only say how many there are.
Strings slice_names(const Json& queued) {
  Strings names;
  for (const Json& spec : at(queued, "/tpu/nodeSpec")) {
    const Json& group =
        spec.contains("multiNodeParams") ? at(spec, "/multiNodeParams") : at(spec, "/multisliceParams");
    const std::string id = text_at(spec, "/nodeId");
    const int64_t count = id.empty() ? parse_integer(text_at(group, "/nodeCount")).value_or(0) : 0;
    if (count == 0) names.push_back(first_of({id, name_of(queued)}));
    for (int64_t i = 0; i < std::min(count, kMostSlices); ++i)
      names.push_back(fmt::format("{}-{}", first_of({text_at(group, "/nodeIdPrefix"), name_of(queued)}), i));
  }
  return names;
}

Found open_queued_resource(Api& api, const std::string& project, const Json& queued) {
  const std::string name = name_of(queued);
  const Whereabouts where{project, zone_of(queued)};
  const std::string state = text_at(queued, "/state/state");
  const std::string again = fmt::format(
      "delete it and ask again: gcloud compute tpus queued-resources delete {} --zone={} --project={}", name,
      where.zone, project);
  if (state == "FAILED")
    throw TpuError(Problem::tpu_failed,
                   fmt::format("the queued resource {} has failed: {}", name,
                               text_at(queued, "/state/failedData/error/message")),
                   again);
  if (state.starts_with("SUSPEND") && text_at(queued, "/state/stateInitiator") == "SERVICE")
    throw TpuError(Problem::tpu_preempted,
                   fmt::format("the queued resource {} was preempted, and its TPUs deleted", name), again);
  if (state.starts_with("SUSPEND") || state == "DELETING")
    throw TpuError(Problem::tpu_stopped,
                   fmt::format("the queued resource {} is {}, and its TPUs are deleted", name, state), again);

  Found found{.exact = {Kind::queued_resource, name, project, where.zone}};
  const Strings names = slice_names(queued);
  if (state != "ACTIVE" || names.empty()) {
    found.awaited = fmt::format("the queued resource {} is {}", name, state);
    return found;
  }
  // One listing costs less than a call for each of many slices.
  const Listing nodes = names.size() > 1
                            ? list(api, where, "nodes")
                            : Listing{{api.call({.path = where.path() + "/nodes/" + url_encode(names[0])})}};
  for (const std::string& slice : names) {
    const Json* node = only_match(nodes, slice);
    if (node == nullptr)
      return {.awaited = fmt::format("the queued resource {} has no TPU {} yet", name, slice),
              .exact = found.exact};
    found.nodes.push_back(read_node(*node));
  }
  return found;
}

Found one_node(const Json& json) {
  const TpuNode node = read_node(json);
  return {.nodes = {node}, .exact = {Kind::node, node.slice.name, node.slice.project, node.slice.zone}};
}

Found search_by_address(Api& api, const Whereabouts& where, const std::string& address) {
  std::vector<Found> matches;
  for (const Json& item : list(api, {where.project, where.zone_is_guess ? "" : where.zone}, "nodes").items) {
    const bool has_it = std::ranges::any_of(at(item, "/networkEndpoints"), [&](const Json& endpoint) {
      return text_at(endpoint, "/ipAddress") == address ||
             text_at(endpoint, "/accessConfig/externalIp") == address;
    });
    if (has_it) matches.push_back(one_node(item));
  }
  if (matches.size() == 1) return matches[0];
  throw TpuError(Problem::tpu_not_found,
                 fmt::format("{} TPU in the project {} has it", matches.empty() ? "no" : "more than one",
                             where.project));
}

/// For what only adds to an answer, and may need a permission that the user lacks.
Listing list_if_allowed(Api& api, const std::string& project, const std::string& collection) {
  try {
    return list(api, {project}, collection);
  } catch (const TpuError&) {
    return {};
  }
}

std::optional<Found> look_in_zone(Api& api, const Whereabouts& where, const TpuName& name) {
  if (name.kind != Kind::queued_resource) {
    if (const Json node = api.call({.path = where.path() + "/nodes/" + name.name}); !node.is_null())
      return one_node(node);
  }
  if (name.kind == Kind::node) return std::nullopt;
  Json queued;
  try {
    queued = api.call({.path = where.path() + "/queuedResources/" + name.name});
  } catch (const TpuError& error) {
    if (name.kind == Kind::queued_resource || error.kind != Problem::tpu_permission) throw;
  }
  return queued.is_null() ? std::nullopt : std::optional(open_queued_resource(api, where.project, queued));
}

}  // namespace

Whereabouts whereabouts(Api& api, const TpuWish& wish, const TpuName& name) {
  const Settings& settings = api.settings();
  Whereabouts where{first_of({name.project, wish.project, settings.variable("CLOUDSDK_CORE_PROJECT"),
                              settings.variable("GOOGLE_CLOUD_PROJECT"), settings.variable("GCLOUD_PROJECT"),
                              settings.property("core/project")}),
                    lower(first_of({name.zone, wish.zone, settings.property("compute/zone")}))};
  if (where.project.empty()) where.project = api.credentials().project();
  if (where.project.empty()) where.project = settings.metadata("project/project-id").value_or("");
  if (where.project.empty())
    throw TpuError(Problem::no_project, "no Google Cloud project is set",
                   "use --project or `tpu.project`, or run `gcloud config set project PROJECT`");
  if (where.zone.empty()) {
    const std::string path = settings.metadata("instance/zone").value_or("");
    where.zone = path.substr(path.rfind('/') + 1);
    where.zone_is_guess = true;
  }
  for (const std::string& text : {where.project, where.zone}) {
    if (!text.empty() && !is_plain_name(text))
      throw TpuError(Problem::gcloud_config, fmt::format("`{}` is not the name of a project or a zone", text),
                     "check CLOUDSDK_CORE_PROJECT, CLOUDSDK_COMPUTE_ZONE and `gcloud config list`");
  }
  return where;
}

Found search(Api& api, Whereabouts where, const TpuName& name) {
  if (name.kind == Kind::address) return search_by_address(api, where, name.name);
  try {
    if (auto found = where.zone.empty() ? std::nullopt : look_in_zone(api, where, name)) return *found;
  } catch (const TpuError& error) {
    if (!where.zone_is_guess || error.kind != Problem::tpu_zone) throw;
  }
  if (where.zone_is_guess) where.zone.clear();
  Listing nodes =
      where.zone.empty() ? list(api, where, "nodes") : list_if_allowed(api, where.project, "nodes");
  if (const Json* node = where.zone.empty() ? only_match(nodes, name.name) : nullptr) return one_node(*node);
  const Listing queued = list_if_allowed(api, where.project, "queuedResources");
  if (const Json* match = where.zone.empty() ? only_match(queued, name.name) : nullptr)
    return open_queued_resource(api, where.project, *match);
  nodes.items.insert(nodes.items.end(), queued.items.begin(), queued.items.end());
  throw not_found(where, name.name, nodes);
}

}  // namespace tpurun::google
