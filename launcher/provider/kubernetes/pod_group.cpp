#include "launcher/provider/kubernetes/pod_group.h"

#include <fmt/core.h>

#include <set>

#include "base/interruption.h"

#include "launcher/protocol/peer_address.h"
#include "resolver/tpu/error.h"

namespace tpurun::kubernetes {
namespace {

constexpr Duration kBetweenLooks = 10ms;
/// Pods that come at once need no explanation, and each costs calls to the API server.
constexpr Duration kFirstExplanation = 2s, kBetweenExplanations = 30s;
/// The early ones are only entered now and then, while the others are still coming.
constexpr Duration kBetweenHolds = 5s;

std::string selector_of(const char* label, const std::string& value) {
  return fmt::format("{}={}", label, value);
}

Cluster cluster_of(const Draft& draft) {
  const PodWish wish = draft.spec.pods.value_or(PodWish{});
  return Cluster(wish.context, wish.space, draft.plan.timeouts.connect).pinned();
}

}  // namespace

PodGroup::PodGroup(Draft draft, AgentImages agents)
    : draft_(std::move(draft)), agents_(agents), cluster_(cluster_of(draft_)) {}

PodGroup::~PodGroup() {
  holder_.reset();
  if (!is_own_) return;

  const SignalPutOff put_off;
  try {
    cluster_.remove(selector_of(kGroupLabel, name_));
    unlink(claim_path(name_).c_str());
  } catch (const std::exception& error) {
    fmt::print(stderr,
               "tpurun: warning: the Job {} could not be deleted: {}\n  hint: its pods end by themselves; "
               "`tpurun clean` removes what is left\n",
               name_, error.what());
  }
}

bool PodGroup::find(bool is_for_run) {
  std::map<std::string, std::vector<Pod>> groups;
  for (Pod& pod :
       cluster_.list_pods(selector_of(kShapeLabel, describe_group(draft_, agents_, "", "").shape))) {
    if (pod.is_usable && pod.host >= 0 && (!is_for_run || pod.run_id.empty()))
      groups[pod.group].push_back(std::move(pod));
  }
  for (auto& [group, pods] : groups) {
    if (std::ssize(pods) != wish_.pods) continue;
    if (is_for_run) claim_ = claim(group);
    if (is_for_run && !claim_) continue;
    name_ = group;
    key_ = file_text(claim_path(group));
    found_ = std::move(pods);
    is_own_ = is_for_run;
    watch_.emplace(cluster_, name_);
    return true;
  }
  return false;
}

void PodGroup::create(const std::string& run_id) {
  const std::string name = name_stem(draft_.plan.name) + "-" + random_word(5);
  key_ = new_run_key();
  has_controller_ = !run_id.empty();
  const Group group = describe_group(draft_, agents_, name, key_, run_id);
  claim_ = claim(name);
  write_all(claim_.get(), key_);
  name_ = name;
  watch_.emplace(cluster_, name_);
  try {
    is_own_ = true;
    const std::vector<Json> jobs = cluster_.create(job_manifests(group));
    cluster_.create({service_manifest(group, jobs.at(0).value("/metadata/uid"_json_pointer, ""))});
  } catch (const TpuError& error) {
    // Whoever may not make a Job, or cannot reach the cluster, cannot delete one either.
    is_own_ = error.kind != Problem::api_unreachable && !contains(error.what(), "jobs.batch is forbidden");
    if (!is_own_) unlink(claim_path(name).c_str());
    throw;
  }
}

std::vector<Pod> PodGroup::current_pods() const {
  std::vector<Pod> pods(static_cast<size_t>(wish_.pods) + (has_controller_ ? 1 : 0));
  std::vector<Pod> seen = look()().pods;
  if (seen.size() < found_.size()) seen = found_;
  for (Pod& pod : seen) {
    const size_t place = pod.host >= 0 ? static_cast<size_t>(pod.host) : static_cast<size_t>(wish_.pods);
    if (place < pods.size() && (pods[place].name.empty() || pods[place].has_ended || !pod.has_ended))
      pods[place] = std::move(pod);
  }
  return pods;
}

Plan PodGroup::plan_on(const std::vector<Pod>& pods) const {
  Pods reach{name_, cluster_.kubectl(), 0, key_};
  for (const Pod& pod : pods) {
    if (pod.is_usable)
      reach.known.push_back(
          {pod.host >= 0 ? address_of(wish_, name_, pod.host) : controller_name(name_), pod.name, pod.ip});
  }
  return plan_on_pods(draft_, std::move(reach));
}

void PodGroup::hold(const std::vector<Pod>& pods) {
  const Strings names = mapped(without(pods, std::not_fn(&Pod::is_usable)), &Pod::name);
  if (names.empty() || std::exchange(held_, names) == names) return;
  Plan plan = plan_on(pods);
  plan.hosts =
      mapped(plan.transport.pods.known, [](const Pods::Known& pod) { return Host{pod.name, pod.address}; });
  (holder_ ? *holder_ : holder_.emplace(agents_)).hold(plan);
}

/// Quota and admission stop a Job before it has any pod to tell of that.
Wait PodGroup::explain_absence(bool is_controller) const {
  const Json list = cluster_.get({"jobs", fmt::format("--selector={}={},{}={}", kGroupLabel, name_,
                                                      kRoleLabel, is_controller ? "controller" : "worker")});
  const Json jobs = list.is_object() ? list.value("items", Json::array()) : Json::array();
  if (jobs.empty()) return {"its Job has been deleted", "", true};
  for (const Json& job : jobs) {
    if (!job.value("/status/failedIndexes"_json_pointer, "").empty())
      return {"it has failed too often, and Kubernetes makes no other",
              "`kubectl describe job " + name_ + "` shows why", true};
    if (job.value("/spec/suspend"_json_pointer, false)) {
      const Json workloads =
          cluster_.get({"workloads.kueue.x-k8s.io",
                        "--selector=kueue.x-k8s.io/job-uid=" + job.value("/metadata/uid"_json_pointer, "")});
      return explain_workload(workloads.value("/items/0"_json_pointer, Json()))
          .value_or(Wait{"its Job is suspended until Kueue admits it"});
    }
    const Json events = cluster_.get(
        {"events", "--field-selector=involvedObject.name=" + job.value("/metadata/name"_json_pointer, "")});
    if (const std::optional<Wait> wait = explain_events(events, is_controller ? 1 : wish_.pods)) return *wait;
  }
  return {"Kubernetes has not made it yet"};
}

Wait PodGroup::explain(const std::vector<Pod>& pods) const {
  const auto late = std::ranges::find(pods, false, &Pod::is_usable);
  const auto name_of = [&](const Pod& pod) {
    return &pod - pods.data() == wish_.pods ? "the controller's pod"
                                            : fmt::format("pod-{}", &pod - pods.data());
  };
  Wait wait = late->wait;
  try {
    if (late->name.empty() || late->has_ended) {
      const Wait absence = explain_absence(late - pods.begin() == wish_.pods);
      if (absence.is_hopeless || wait.reason.empty()) wait = absence;
    } else if (wait.reason.empty()) {
      wait = explain_events(cluster_.get({"events", "--field-selector=involvedObject.name=" + late->name}),
                            wish_.pods)
                 .value_or(Wait{"its container is being made"});
    }
  } catch (const TpuError& error) {
    const bool lacks_kueue = contains(error.what(), "doesn't have a resource type");
    wait = lacks_kueue ? Wait{"this cluster has no Kueue", "leave out `kubernetes.queue`", true}
                       : Wait{std::string("the cluster does not say why: ") + error.what()};
  }
  wait.reason = name_of(*late) + ": " + wait.reason;
  return wait;
}

Plan PodGroup::await(Duration timeout, const Say& say) {
  const Time began = monotonic_now();
  Time next_explanation = began + kFirstExplanation;
  Time next_hold = began + kBetweenHolds;
  for (std::string told;; pause_for(kBetweenLooks)) {
    const std::vector<Pod> pods = current_pods();
    const Time now = monotonic_now();
    if (all_of(pods, &Pod::is_usable)) {
      if (has_controller_) controller_ = pods.back().name;
      hold(pods);
      return plan_on(pods);
    }
    if (now >= next_hold) hold(pods);
    if (now >= next_hold) next_hold = now + kBetweenHolds;
    for (const Pod& pod : pods) {
      if (pod.wait.is_hopeless)
        throw TpuError(Problem::no_machines, fmt::format("the pod {}: {}", pod.name, pod.wait.reason),
                       pod.wait.hint);
      if (pod.has_left)
        throw TpuError(Problem::no_machines,
                       "the pod " + pod.name + " has ended, since tpurun did not reach it in time",
                       "run the job again");
    }
    if (now < std::min(next_explanation, began + timeout)) continue;
    if (const std::string trouble = look()().trouble; contains(trouble, "refuses"))
      throw TpuError(Problem::kubernetes, trouble, "`tpurun check` names each right that is missing");
    const Wait wait = explain(pods);
    if (wait.is_hopeless) throw TpuError(Problem::no_machines, wait.reason, wait.hint);
    const std::string counts = fmt::format("{} of {} run", std::ranges::count(pods, true, &Pod::is_usable),
                                           counted(pods.size(), "pod"));
    if (now >= began + timeout)
      throw TpuError(
          Problem::no_machines,
          fmt::format("after {} (`kubernetes.wait`), {}; {}", format_duration(timeout), counts, wait.reason),
          wait.hint);
    // A refusal names a new pod each time, and the scheduler counts the nodes anew.
    if (std::exchange(told, wait.reason.substr(0, 50)) != told)
      say(Notice::info(fmt::format("{}; waiting for {}", counts, wait.reason)));
    next_explanation =
        monotonic_now() + std::clamp<Duration>((now - began) / 4, kFirstExplanation, kBetweenExplanations);
  }
}

void PodGroup::leave(Duration linger) {
  is_own_ = false;
  if (has_controller_) unlink(claim_path(name_).c_str());
  if (holder_ && holder_->group() != nullptr && linger > wish_.keep)
    set_linger(*holder_->group(), linger, draft_.plan.timeouts.connect);
  holder_.reset();
}

Strings remove_unused_groups(const Draft& draft) {
  const Cluster cluster = cluster_of(draft);
  const std::string selector = selector_of(kOwnerLabel, owner_mark(draft.plan));
  std::set<std::string> groups;
  const Json list = cluster.get({"jobs", "--selector=" + selector});
  for (const Json& job : list.is_object() ? list.value("items", Json::array()) : Json::array())
    groups.insert(job.value("/metadata/labels"_json_pointer, Json::object()).value(kGroupLabel, ""));
  // A controller has its run's results until they are fetched.
  for (const Pod& pod : cluster.list_pods(selector)) {
    if (pod.host < 0 && pod.is_usable) groups.erase(pod.group);
  }
  Strings removed;
  for (const std::string& group : groups) {
    if (const Fd claimed = claim(group); claimed) {
      cluster.remove(selector_of(kGroupLabel, removed.emplace_back(group)));
      unlink(claim_path(group).c_str());
    }
  }
  return removed;
}

}  // namespace tpurun::kubernetes
