#include "cli/via/controllers.h"

#include <fmt/core.h>

#include "launcher/transport/shells.h"

namespace tpurun::via {

using namespace kubernetes;

bool is_cluster(const std::string& host) { return host == "kubernetes" || host.starts_with("kubernetes:"); }

Plan Controller::plan() const {
  return {
      .hosts = {{run_id + "'s controller", pod}},
      .transport = {.kind = Transport::Kind::command, .command = pod_command(cluster.kubectl(), pod, false)}};
}

void Controller::explain_pods() const {
  for (const Pod& each : cluster.list_pods(fmt::format("{}={}", kGroupLabel, group))) {
    if (each.fate == Problem::oom)
      fmt::print(stderr, "tpurun: pod-{} ({}) {}\n", each.host, each.name, each.story);
    if (!each.has_ended && !each.wait.reason.empty())
      fmt::print(stderr, "tpurun: waiting for pod-{}: {}\n", each.host, each.wait.reason);
  }
}

void Controller::remove() const { cluster.remove(fmt::format("{}={}", kGroupLabel, group)); }

std::vector<Controller> list_controllers(const std::string& host) {
  // A context's name may have slashes and colons of its own.
  const std::string place = host.substr(std::min(host.find(':'), host.size() - 1) + 1);
  const size_t slash = std::min(place.rfind('/'), place.size());
  const Cluster cluster =
      Cluster(place.substr(0, slash), place.substr(std::min(slash + 1, place.size())), Timeouts().connect)
          .pinned();
  const Json list = cluster.get(
      {"pods", fmt::format("--selector={}=controller", kRoleLabel), "--sort-by=.metadata.creationTimestamp"});
  std::vector<Controller> found;
  for (const Json& item : list.is_object() ? list.value("items", Json::array()) : Json::array()) {
    if (const Pod pod = read_pod(item); pod.is_usable)
      found.push_back({cluster, pod.name, pod.group, pod.run_id});
  }
  return found;
}

std::optional<Controller> find_controller(const std::string& host, const std::string& wanted) {
  std::vector<Controller> all = list_controllers(host);
  std::ranges::reverse(all);
  const Controller* found = find_by(all, wanted, &Controller::run_id);
  if (found == nullptr)
    found = find_first(all, [&](const Controller& each) { return each.run_id.starts_with(wanted); });
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

}  // namespace tpurun::via
