#include "resolver/kubernetes/manifests.h"

#include <fmt/core.h>
#include <yaml-cpp/emitter.h>

namespace tpurun::kubernetes {
namespace {

constexpr const char* kNodePool = "cloud.google.com/gke-nodepool";
constexpr const char* kPreferred = "preferredDuringSchedulingIgnoredDuringExecution";
constexpr const char* kSliceLabel = "tpurun.dev/slice";
/// Kubernetes itself takes about so long to call a silent node unreachable.
constexpr Duration kNodeNoticed = 50s;

Json parse_or_empty(const std::string& text) { return text.empty() ? Json::object() : Json::parse(text); }

int64_t whole_seconds(Duration length) {
  return std::chrono::ceil<std::chrono::seconds>(std::max<Duration>(length, 0ms)).count();
}

void suggest(Json& map, const char* key, const Json& value) {
  if (!map.contains(key)) map[key] = value;
}

bool has_entry(const Json& list, const char* key, const char* value) {
  return any_of(list, [&](const Json& entry) { return entry.value(key, "") == value; });
}

std::string job_name(const PodWish& wish, const std::string& group, int slice) {
  return wish.slices > 1 ? fmt::format("{}-s{}", group, slice) : group;
}

Json labels_of(const Group& group, const char* role) {
  Json labels{
      {"app.kubernetes.io/managed-by", "tpurun"}, {kGroupLabel, group.name}, {kOwnerLabel, group.owner}};
  if (role != nullptr) labels[kRoleLabel] = role;
  labels[kShapeLabel] = group.shape;
  return labels;
}

/// The template's first container is the job's, and any others are its sidecars.
Json complete_pod(Json pod, const Group& group, const char* role) {
  pod["metadata"]["labels"].update(labels_of(group, role));
  suggest(pod["metadata"]["annotations"], "kubectl.kubernetes.io/default-container", kContainer);
  if (!group.run_id.empty()) pod["metadata"]["annotations"][kRunAnnotation] = group.run_id;
  // Or the autoscaler would evict it to save a node.
  suggest(pod["metadata"]["annotations"], "cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
  Json& spec = pod["spec"];
  spec["restartPolicy"] = "Never";
  spec["subdomain"] = group.name;
  suggest(spec, "terminationGracePeriodSeconds", whole_seconds(group.grace));
  if (spec.value("hostNetwork", false)) suggest(spec, "dnsPolicy", "ClusterFirstWithHostNet");
  // A sidecar of the plain kind would keep a finished pod running.
  for (size_t i = 1; i < spec["containers"].size(); ++i) {
    spec["containers"][i]["restartPolicy"] = "Always";
    spec["initContainers"].push_back(spec["containers"][i]);
  }
  Json container = spec["containers"].empty() ? Json::object() : spec["containers"][0];
  container["name"] = kContainer;
  if (!group.wish.image.empty()) suggest(container, "image", group.wish.image);
  container["command"] = group.command;
  container.erase("args");
  if (!has_entry(container["volumeMounts"], "mountPath", "/dev/shm")) {
    container["volumeMounts"].push_back({{"name", "tpurun-shm"}, {"mountPath", "/dev/shm"}});
    spec["volumes"].push_back({{"name", "tpurun-shm"}, {"emptyDir", {{"medium", "Memory"}}}});
  }
  spec["containers"] = Json::array({container});
  return pod;
}

Json job_of(const std::string& name, const Group& group, const char* role, Json spec) {
  // A pod that has ended costs nothing, and it can still tell `attach` why it did.
  const bool is_evidence = !group.run_id.empty() && name != controller_name(group.name);
  spec["ttlSecondsAfterFinished"] = whole_seconds(is_evidence ? kForAttaching : 30s);
  return {{"apiVersion", "batch/v1"},
          {"kind", "Job"},
          {"metadata", {{"name", name}, {"labels", labels_of(group, role)}}},
          {"spec", spec}};
}

/// Each slice is one node pool, whole.
void place_on_tpu(Json& pod, const Group& group, const std::string& slice) {
  const PodWish& wish = group.wish;
  Json& spec = pod["spec"];
  suggest(spec["nodeSelector"], "cloud.google.com/gke-tpu-accelerator", wish.tpu_accelerator);
  suggest(spec["nodeSelector"], "cloud.google.com/gke-tpu-topology", wish.tpu_topology);
  spec["containers"][0]["resources"]["limits"]["google.com/tpu"] = wish.chips_per_pod;
  if (wish.pods == wish.slices) return;
  pod["metadata"]["labels"][kSliceLabel] = slice;
  const Json own{{"key", kSliceLabel}, {"operator", "In"}, {"values", {slice}}};
  const Json others = Json::array({{{"key", kSliceLabel}, {"operator", "Exists"}},
                                   {{"key", kSliceLabel}, {"operator", "NotIn"}, {"values", {slice}}}});
  for (const auto& [kind, tests] :
       {std::pair("podAffinity", Json::array({own})), {"podAntiAffinity", others}})
    spec["affinity"][kind]["requiredDuringSchedulingIgnoredDuringExecution"].push_back(
        {{"labelSelector", {{"matchExpressions", tests}}}, {"topologyKey", kNodePool}});
}

Json workers_job(const Group& group, int slice) {
  const PodWish& wish = group.wish;
  const std::string name = job_name(wish, group.name, slice);
  const int pods = wish.pods / wish.slices;
  Json pod = complete_pod(parse_or_empty(wish.pod_template), group, "worker");
  pod["metadata"]["annotations"][kHostAnnotation] = std::to_string(slice * pods);
  Json& spec = pod["spec"];
  const Json resources = parse_or_empty(wish.resources);
  for (const auto& [resource, amount] : resources.items()) {
    // A limit on the processor would only throttle the job.
    spec["containers"][0]["resources"][resource == "cpu" ? "requests" : "limits"][resource] = amount;
  }
  if (wish.chips_per_pod > 0) place_on_tpu(pod, group, name);
  for (const char* taint : {"node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"}) {
    // By default a dead node's pod is only replaced after five more minutes.
    if (group.restarts > 0 && !has_entry(spec["tolerations"], "key", taint))
      spec["tolerations"].push_back(
          {{"key", taint},
           {"operator", "Exists"},
           {"effect", "NoExecute"},
           {"tolerationSeconds", whole_seconds(group.host_timeout - kNodeNoticed)}});
  }
  // With one limit for all pods, each loss would double the wait for every later replacement.
  Json job = job_of(name, group, "worker",
                    {{"completionMode", "Indexed"},
                     {"completions", pods},
                     {"parallelism", pods},
                     {"backoffLimitPerIndex", group.restarts + 1},
                     {"template", pod}});
  if (!wish.queue.empty()) job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = wish.queue;
  if (!wish.queue.empty()) job["spec"]["suspend"] = true;
  return job;
}

/// It has the workers' identity and image, and none of their needs.
Json controller_job(const Group& group) {
  Json workers = parse_or_empty(group.wish.pod_template)["spec"];
  Json pod = parse_or_empty(group.wish.controller_template);
  for (const char* key : {"imagePullSecrets", "serviceAccountName", "securityContext"}) {
    if (workers.contains(key)) suggest(pod["spec"], key, workers[key]);
  }
  Json& container = pod["spec"]["containers"][0];
  for (const char* key : {"image", "imagePullPolicy", "securityContext"}) {
    if (workers["containers"][0].contains(key)) suggest(container, key, workers["containers"][0][key]);
  }
  suggest(container, "resources", {{"requests", {{"cpu", "100m"}, {"memory", "256Mi"}}}});
  pod = complete_pod(pod, group, "controller");
  pod["spec"]["hostname"] = controller_name(group.name);
  // The run ends with this pod, so it had better not share the fate of a worker's node, nor be on a Spot one.
  const Json workers_labels{{kGroupLabel, group.name}, {kRoleLabel, "worker"}};
  const Json apart{{"labelSelector", {{"matchLabels", workers_labels}}},
                   {"topologyKey", "kubernetes.io/hostname"}};
  const Json steady{{"key", "cloud.google.com/gke-spot"}, {"operator", "DoesNotExist"}};
  Json& affinity = pod["spec"]["affinity"];
  affinity["podAntiAffinity"][kPreferred].push_back({{"weight", 100}, {"podAffinityTerm", apart}});
  affinity["nodeAffinity"][kPreferred].push_back(
      {{"weight", 100}, {"preference", {{"matchExpressions", Json::array({steady})}}}});

  return job_of(controller_name(group.name), group, "controller", {{"backoffLimit", 0}, {"template", pod}});
}

void emit(YAML::Emitter& out, const Json& json) {
  if (json.is_structured()) {
    out << (json.is_object() ? YAML::BeginMap : YAML::BeginSeq);
    for (const auto& [key, value] : json.items()) {
      if (json.is_object()) out << YAML::Key << key << YAML::Value;
      emit(out, value);
    }
    out << (json.is_object() ? YAML::EndMap : YAML::EndSeq);
    return;
  }
  const std::string text = json.is_string() ? json.get<std::string>() : json.dump();
  // Without quotes, kubectl would take some texts for numbers or truths.
  const bool is_unclear =
      text.empty() || (lower(text)[0] < 'a' && text[0] != '/') ||
      has(Strings{"true", "false", "yes", "no", "on", "off", "y", "n", "null"}, lower(text));
  if (json.is_string() && is_unclear) out << YAML::DoubleQuoted;
  const bool is_script = json.is_string() && text.ends_with('\n') && text.starts_with("trap ");
  is_script ? out << YAML::Literal << std::string(trim(text)) : out << text;
}

}  // namespace

std::string check_template(const std::string& text) try {
  const Json pod = Json::parse(text);
  for (const auto& [key, value] : pod.items()) {
    if (key != "metadata" && key != "spec")
      return "a pod template has only `metadata` and `spec`, not `" + key + "`";
  }
  const Json containers = pod.value("spec", Json::object()).value("containers", Json::array());
  if (!containers.empty() && (containers.at(0).contains("command") || containers.at(0).contains("args")))
    return "the first container runs tpurun's agent, so its `command` belongs at the top of the spec";
  job_manifests({.wish = {.pods = 2,
                          .resources = R"({"cpu": 1, "memory": 1})",
                          .pod_template = text,
                          .controller_template = text,
                          .chips_per_pod = 1},
                 .run_id = "any",
                 .restarts = 1});
  return {};
} catch (const Json::exception&) {
  return "this is no pod template: it has a list, a map or a text where Kubernetes has another of those";
}

std::string name_stem(const std::string& name) {
  std::string stem = lower(name.substr(0, 30));
  std::ranges::replace_if(stem, [](char c) { return !is_digit(c) && (c < 'a' || c > 'z'); }, '-');
  stem.erase(stem.find_last_not_of('-') + 1);
  return stem.empty() || stem[0] < 'a' ? "run" + stem : stem;
}

std::string controller_name(const std::string& group) { return group + "-controller"; }

std::string address_of(const PodWish& wish, const std::string& group, int host) {
  const int pods = wish.pods / wish.slices;
  return fmt::format("{}-{}.{}", job_name(wish, group, host / pods), host % pods, group);
}

std::vector<Json> job_manifests(const Group& group) {
  std::vector<Json> jobs;
  if (!group.run_id.empty()) jobs.push_back(controller_job(group));
  for (int slice = 0; slice < group.wish.slices; ++slice) jobs.push_back(workers_job(group, slice));
  for (Json& job : jobs) {
    Json& spec = job["spec"]["template"]["spec"];
    if (spec.contains("tolerations") && spec["tolerations"].is_null()) spec.erase("tolerations");
  }
  return jobs;
}

Json service_manifest(const Group& group, const std::string& uid) {
  Json service{{"apiVersion", "v1"},
               {"kind", "Service"},
               {"metadata", {{"name", group.name}, {"labels", labels_of(group, nullptr)}}},
               {"spec",
                {{"clusterIP", "None"},
                 {"publishNotReadyAddresses", true},
                 {"selector", {{kGroupLabel, group.name}}}}}};
  const std::string owner =
      group.run_id.empty() ? job_name(group.wish, group.name, 0) : controller_name(group.name);
  if (!uid.empty())
    service["metadata"]["ownerReferences"] =
        Json::array({{{"apiVersion", "batch/v1"}, {"kind", "Job"}, {"name", owner}, {"uid", uid}}});
  return service;
}

std::string as_yaml(const std::vector<Json>& objects) {
  YAML::Emitter out;
  for (const Json& object : objects) emit(out << YAML::BeginDoc, object);
  return out.c_str();
}

Variables tpu_variables(const PodWish& wish, const std::string& group, int host) {
  if (wish.chips_per_pod == 0) return {};
  const int pods = wish.pods / wish.slices;
  Strings names;
  for (int i = 0; i < pods; ++i) names.push_back(address_of(wish, group, (host / pods * pods) + i));
  Variables variables{{"TPU_WORKER_ID", std::to_string(host % pods)},
                      {"TPU_WORKER_HOSTNAMES", join(names, ",")}};
  if (wish.tpu_accelerator == "tpu7x")
    append(variables,
           {{"TPU_PROCESS_ADDRESSES", join(names, ":8476,") + ":8476"}, {"TPU_PROCESS_PORT", "8476"}});
  if (wish.slices > 1)
    append(variables, {{"MEGASCALE_NUM_SLICES", std::to_string(wish.slices)},
                       {"MEGASCALE_SLICE_ID", std::to_string(host / pods)},
                       {"MEGASCALE_COORDINATOR_ADDRESS", address_of(wish, group, 0)},
                       {"MEGASCALE_PORT", "8081"}});
  for (Variable& each : variables) each.mode = Variable::Mode::fallback;
  return variables;
}

}  // namespace tpurun::kubernetes
