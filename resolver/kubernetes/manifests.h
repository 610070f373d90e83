// What tpurun asks Kubernetes for: an Indexed Job for each slice, a headless Service, and for a detached run
// a Job with the controller's pod. Nothing here calls a cluster.
#pragma once

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/time.h"
#include "resolver/plan/plan.h"

namespace tpurun::kubernetes {

using Json = nlohmann::ordered_json;

inline constexpr const char* kContainer = "tpurun";
// The labels of all that tpurun makes.
inline constexpr const char* kGroupLabel = "tpurun.dev/group";
inline constexpr const char* kRoleLabel = "tpurun.dev/role";    ///< "worker" or "controller".
inline constexpr const char* kOwnerLabel = "tpurun.dev/owner";  ///< One user's runs of one job.
inline constexpr const char* kShapeLabel = "tpurun.dev/shape";  ///< Pods that could serve each other's runs.
inline constexpr const char* kHostAnnotation = "tpurun.dev/first-host";
inline constexpr const char* kRunAnnotation =
    "tpurun.dev/run";  ///< On the pods of a run that has a controller.

/// A controller keeps its run's results so long for `tpurun attach`.
inline constexpr Duration kForAttaching = std::chrono::hours(7 * 24);

struct Group {
  PodWish wish;
  std::string name, owner, shape;
  std::string run_id;  ///< Only a group with a controller has one.
  Strings command;     ///< Of each pod.
  Duration grace{};
  Duration host_timeout{};
  int restarts = 0;
};

/// Why tpurun cannot use that pod template; empty if it can.
std::string check_template(const std::string& text);

/// A name that Kubernetes takes, with room for what tpurun adds.
std::string name_stem(const std::string& name);
std::string controller_name(const std::string& group);
/// The name under which the other pods know that host.
std::string address_of(const PodWish& wish, const std::string& group, int host);

/// The first is the one that lasts longest.
std::vector<Json> job_manifests(const Group& group);
/// It goes with the Job that has that `uid`, if one is given.
Json service_manifest(const Group& group, const std::string& uid = {});

/// As people write it for kubectl.
std::string as_yaml(const std::vector<Json>& objects);

/// What libtpu reads, for a host that GKE has not given it.
Variables tpu_variables(const PodWish& wish, const std::string& group, int host);

}  // namespace tpurun::kubernetes
