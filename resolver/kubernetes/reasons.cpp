#include "resolver/kubernetes/reasons.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <map>

namespace tpurun::kubernetes {
namespace {

/// Null where the path leads nowhere.
const Json& at(const Json& json, std::initializer_list<const char*> path) {
  static const Json kNothing;
  const Json* found = &json;
  for (const char* key : path)
    found = found->is_object() && found->contains(key) ? &(*found)[key] : &kNothing;
  return *found;
}

std::string text_at(const Json& json, std::initializer_list<const char*> path) {
  const Json& found = at(json, path);
  return found.is_string() ? printable(std::string(trim(found.get_ref<const std::string&>())).substr(0, 600))
                           : "";
}

const Json& entry_of(const Json& list, const char* key, const char* value) {
  const auto found =
      std::ranges::find_if(list, [&](const Json& each) { return text_at(each, {key}) == value; });
  return found != list.end() ? *found : at(list, {"", ""});
}

Wait explain_container(const Json& status) {
  const std::string reason = text_at(status, {"state", "waiting", "reason"});
  const std::string message = text_at(status, {"state", "waiting", "message"});
  if (reason == "ErrImagePull" || reason == "ImagePullBackOff" || reason == "InvalidImageName" ||
      reason == "ErrImageNeverPull") {
    const bool may_pass = contains(reason, "Pull") && reason != "ErrImageNeverPull" &&
                          !contains_any(lower(message), {"not found", "manifest unknown", "denied",
                                                         "unauthorized", "no match for platform"});
    // Each layer of the runtime puts the image's name in front again.
    const std::string cause = message.substr(std::min(message.rfind("\": "), message.size() - 3) + 3);
    return {fmt::format("the image {} cannot be pulled: {}", text_at(status, {"image"}),
                        cause.empty() ? message : cause),
            "check its name, and `imagePullSecrets` in `kubernetes.template`", !may_pass};
  }
  const bool has_failed = text_at(status, {"state", "terminated", "reason"}) == "StartError";
  if (reason.starts_with("CreateContainer") || reason == "RunContainerError" || has_failed)
    return {"its container cannot start: " +
                (has_failed ? text_at(status, {"state", "terminated", "message"}) : message),
            "the image needs `sh`, and all that the template names must exist", true};
  if (reason == "CrashLoopBackOff")
    return {"its container " + text_at(status, {"name"}) + " keeps failing", "`kubectl logs` shows why"};
  return {};
}

Wait explain_pod(const Json& pod) {
  const Json& scheduled = entry_of(at(pod, {"status", "conditions"}), "type", "PodScheduled");
  if (text_at(scheduled, {"status"}) == "False") {
    const std::string message = text_at(scheduled, {"message"});
    return {"no node can take it: " +
                message.substr(0, std::min(message.find(" preemption:"), message.find(" no new claims"))),
            "ask for less, or raise `kubernetes.wait` if nodes are being added"};
  }
  for (const char* kind : {"initContainerStatuses", "containerStatuses"}) {
    for (const Json& status : at(pod, {"status", kind})) {
      if (Wait wait = explain_container(status); !wait.reason.empty()) return wait;
      if (const Json& code = at(status, {"state", "terminated", "exitCode"});
          kind[0] == 'i' && code.is_number() && code != 0 && text_at(pod, {"status", "phase"}) == "Failed" &&
          !at(pod, {"metadata", "deletionTimestamp"}).is_string() &&
          at(entry_of(at(pod, {"status", "containerStatuses"}), "name", kContainer), {"state", "waiting"})
              .is_object())
        return {
            fmt::format("its container {} has failed with status {}", text_at(status, {"name"}), code.dump()),
            "mend it in `kubernetes.template`", true};
    }
  }
  return {};
}

void read_fate(const Json& json, const Json& container, Pod& pod) {
  const Json& disruption = entry_of(at(json, {"status", "conditions"}), "type", "DisruptionTarget");
  const std::string reason = text_at(disruption, {"reason"});
  const bool is_node_lost =
      text_at(json, {"status", "phase"}) == "Running" && at(container, {"ready"}) == true &&
      text_at(entry_of(at(json, {"status", "conditions"}), "type", "Ready"), {"status"}) == "False";
  if (text_at(container, {"state", "terminated", "reason"}) == "OOMKilled" &&
      at(container, {"state", "terminated", "exitCode"}) == 137) {
    pod.fate = Problem::oom;
    pod.story = "was killed for using more memory than its limit";
  } else if (reason == "DeletionByTaintManager" || reason == "DeletionByPodGC" ||
             (is_node_lost && reason.empty())) {
    pod.story = "is on the node " + pod.node + ", which is not ready";
  } else if (!reason.empty() || text_at(json, {"status", "reason"}) == "Evicted") {
    pod.fate = Problem::preempted;
    const std::string message = text_at(json, {"status", "message"});
    pod.story = "was evicted: " + (message.empty() ? text_at(disruption, {"message"}) : message);
  }
}

/// "requested: a=1,b=2, used: a=3, limited: a=4"
std::map<std::string, double> read_amounts(const std::string& message, std::string_view lead) {
  std::map<std::string, double> amounts;
  const size_t from = message.find(lead);
  const std::string list = from == std::string::npos ? "" : message.substr(from + lead.size());
  for (const std::string_view pair : split(std::string_view(list).substr(0, list.find(' ')), ',')) {
    const size_t equals = pair.find('=');
    if (const auto amount =
            equals != std::string_view::npos ? parse_quantity(pair.substr(equals + 1)) : std::nullopt)
      amounts[std::string(pair.substr(0, equals))] = *amount;
  }
  return amounts;
}

Wait explain_refusal(const std::string& message, int pods) {
  if (const size_t quota = message.find("exceeded quota"); quota != std::string::npos) {
    const auto limits = read_amounts(message, "limited: ");
    const bool never_fits = any_of(read_amounts(message, "requested: "), [&](const auto& wish) {
      return limits.contains(wish.first) && wish.second * pods > limits.at(wish.first) * 1.000001;
    });
    return {fmt::format("the namespace's quota {} ({})",
                        never_fits ? "is too small for all of the pods" : "is used up for now",
                        message.substr(quota)),
            "ask for less, or for more quota", never_fits};
  }
  const size_t cause = message.find(" is forbidden: ");
  // A new namespace gets its account and its quota's status a moment later.
  const bool may_pass = contains_any(message, {"serviceaccount \"default\"", "status unknown for quota",
                                               "timeout", "failed calling webhook"});
  return {
      "the cluster refuses the pods: " + (cause != std::string::npos ? message.substr(cause + 15) : message),
      "what it asks for can go into `kubernetes.resources` or `kubernetes.template`", !may_pass};
}

}  // namespace

std::optional<double> parse_quantity(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const std::string_view unit(end, text.end());
  const size_t power =
      unit.empty() ? std::string_view::npos : std::string_view("kMGTPE").find(unit[0] == 'K' ? 'k' : unit[0]);
  if (error != std::errc()) return std::nullopt;
  if (unit.empty() || unit == "m") return unit.empty() ? number : number / 1000;
  if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "i")) return std::nullopt;
  return number * std::pow(unit.size() > 1 ? 1024 : 1000, power + 1);
}

Pod read_pod(const Json& json) {
  Pod pod{text_at(json, {"metadata", "name"}), text_at(json, {"metadata", "labels", kGroupLabel}),
          text_at(json, {"status", "podIP"}), text_at(json, {"spec", "nodeName"})};
  const Json& annotations = at(json, {"metadata", "annotations"});
  const int index = number_in<int>(text_at(annotations, {"batch.kubernetes.io/job-completion-index"}), -1);
  if (index >= 0)
    pod.host = static_cast<int>(std::clamp<int64_t>(
        number_in<int>(text_at(annotations, {kHostAnnotation})) + int64_t{index}, 0, kMostHosts));
  pod.run_id = text_at(annotations, {kRunAnnotation});
  const Json& container = entry_of(at(json, {"status", "containerStatuses"}), "name", kContainer);
  const std::string phase = text_at(json, {"status", "phase"});
  const bool is_deleted = at(json, {"metadata", "deletionTimestamp"}).is_string();
  pod.has_ended = is_deleted || phase == "Failed" || phase == "Succeeded" ||
                  at(container, {"state", "terminated"}).is_object();
  pod.has_left = !is_deleted && at(container, {"state", "terminated", "exitCode"}) == 0;
  read_fate(json, container, pod);
  pod.is_usable = !pod.has_ended && pod.story.empty() && !pod.ip.empty() &&
                  at(container, {"state", "running"}).is_object();
  if (!pod.is_usable) pod.wait = explain_pod(json);
  if (pod.wait.reason.empty() && !pod.story.empty())
    pod.wait.reason = "it " + pod.story + (pod.has_ended ? ", and is to be replaced" : "");
  return pod;
}

std::optional<Wait> explain_events(const Json& events, int pods) {
  const Json* latest = nullptr;
  const auto time_of = [](const Json& event) {
    return text_at(event, {"lastTimestamp"}) + text_at(event, {"eventTime"});
  };
  for (const Json& event : at(events, {"items"})) {
    const std::string reason = text_at(event, {"reason"});
    const bool tells =
        text_at(event, {"type"}) == "Warning" || reason == "Pulling" || reason == "TriggeredScaleUp";
    if (tells && (latest == nullptr || time_of(event) >= time_of(*latest))) latest = &event;
  }
  if (latest == nullptr) return std::nullopt;
  const std::string reason = text_at(*latest, {"reason"});
  const std::string message = text_at(*latest, {"message"});
  return reason == "FailedCreate" ? explain_refusal(message, pods) : Wait{message};
}

std::optional<Wait> explain_workload(const Json& workload) {
  const Json& quota = entry_of(at(workload, {"status", "conditions"}), "type", "QuotaReserved");
  if (text_at(quota, {"status"}) != "False") return std::nullopt;
  const std::string reason = text_at(quota, {"reason"});
  const std::string message = text_at(quota, {"message"});
  const bool is_hopeless = reason == "ExceedsMaxQuota" || reason == "Misconfigured" ||
                           contains_any(message, {"maximum capacity", "doesn't exist"});
  return Wait{"Kueue has not admitted it: " + message, "check `kubernetes.queue`, and that queue's quota",
              is_hopeless};
}

}  // namespace tpurun::kubernetes
