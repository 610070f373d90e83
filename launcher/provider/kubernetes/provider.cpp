// Pods as hosts: from outside the cluster, and from a controller's pod, which has no rights in it and needs
// none.
#include "launcher/provider/provider.h"

#include <fmt/core.h>

#include "base/interruption.h"
#include "launcher/protocol/pods.h"
#include "launcher/provider/kubernetes/pod_group.h"
#include "resolver/tpu/error.h"

namespace tpurun {
namespace {

using namespace kubernetes;

/// The kubelet tells of a container's end within this.
constexpr Duration kLongestReport = 2s;
/// The pods of a run whose outputs could not be fetched stay so long for `tpurun fetch`.
constexpr Duration kForFetching = 10min;

HostFate find_fate(const PodWatch::Look& look, const Plan& plan, Duration persistence) {
  for (const Time end = monotonic_now() + std::min(persistence, kLongestReport);; usleep(20'000)) {
    for (const Pod& pod : look().pods) {
      if (pod.story.empty() || pod.host < 0 || !has(plan.transport.pods.known, pod.name, &Pods::Known::name))
        continue;
      const std::string host = fmt::format("pod-{}", pod.host);
      return {pod.fate, fmt::format("{} ({}) {}", host, pod.name, pod.story),
              pod.fate == Problem::oom ? "raise `memory` in `kubernetes.resources`; /dev/shm counts too"
                                       : "`restart` and `checkpoints` see a job through that",
              host};
    }
    if (monotonic_now() >= end) return {};
  }
}

class FromOutside final : public Provider {
 public:
  using Provider::Provider;

  AskForFate prepare_fate(const Plan& plan) override {
    if (!group_) return Provider::prepare_fate(plan);
    return [look = group_->look(), plan](Duration persistence) { return find_fate(look, plan, persistence); };
  }

  std::string describe_request(Fleet& fleet, bool as_json) const override {
    const std::vector<Json> objects = manifests(fleet, draft().spec.has_controller);
    if (!as_json) return as_yaml(objects);
    return Json{{"apiVersion", "v1"}, {"kind", "List"}, {"items", objects}}.dump(
        2, ' ', false, Json::error_handler_t::replace);
  }

  Trial try_scheduler(Fleet& fleet) override {
    Trial trial;
    PodGroup& group = group_.emplace(draft(), fleet.images());
    const Cluster& cluster = group.cluster();
    for (const std::string& right : cluster.find_missing_rights())
      trial.problems.push_back({.kind = Problem::kubernetes,
                                .message = fmt::format("you may not {} in {}", right, cluster.name()),
                                .hint = "ask the cluster's administrator for a Role with it"});
    if (!trial.problems.empty()) return trial;
    try {
      cluster.create(manifests(fleet, true), true);
    } catch (const TpuError& error) {
      trial.problems.push_back({.kind = error.kind, .message = error.what(), .hint = error.hint});
    }
    trial.has_hosts = group.find(false);
    return trial;
  }

  std::optional<Strings> clean() override {
    return mapped(remove_unused_groups(draft()),
                  [](const std::string& group) { return "deleted the Job " + group; });
  }

  void finish(bool is_needed) override {
    if (group_ && has_run_ && (is_needed || wish().keep > 0ms)) group_->leave(is_needed ? kForFetching : 0ms);
    group_.reset();
  }

 private:
  PodWish wish() const { return draft().spec.pods.value_or(PodWish{}); }
  /// A run has letters of its own in their place.
  std::string sample_name() const { return name_stem(draft().plan.name) + "-xxxxx"; }

  std::vector<Json> manifests(Fleet& fleet, bool with_controller) const {
    const Group group =
        describe_group(draft(), fleet.images(), sample_name(), "", with_controller ? "RUN" : "");
    std::vector<Json> objects = job_manifests(group);
    objects.push_back(service_manifest(group));
    return objects;
  }

  Plan find_hosts(Fleet& fleet, const Say& say) override {
    const Request& request = draft().request;
    if (!request.will_log_in) return plan_on_pods(draft(), {sample_name()});
    PodGroup& group = group_ ? *group_ : group_.emplace(draft(), fleet.images());
    const bool is_run = request.will_run && !request.is_for_each_host;
    const bool is_new = !group.exists() && ((is_run && wish().keep == 0ms) || !group.find(is_run));
    if (is_new) group.create();
    if (is_new)
      say(Notice::info(fmt::format("asked for {} as the Job {} in {}",
                                   counted(static_cast<size_t>(wish().pods), "pod"), group.name(),
                                   group.cluster().name())));
    if (is_new && is_run && request.on_terminal)
      say(Notice::info("the job ends if this tpurun does; with -d it goes on without this machine"));
    // Pods that have never all been there are not worth keeping.
    const bool is_restart = std::exchange(has_run_, false);
    Plan plan = group.await(is_restart ? std::max(wish().wait, draft().plan.restart.wait) : wish().wait,
                            [&](const Notice& why) {
                              say(why);
                              on_wait(why.finding.message);
                            });
    on_wait({});
    has_run_ = true;
    if (!is_run && is_new && wish().keep > 0ms) group.disown();
    return plan;
  }

  std::optional<PodGroup> group_;
  bool has_run_ = false;
};

void await_replacements(HostGroup& pods, const Plan& plan, Duration timeout, const Say& say) {
  const Time end = monotonic_now() + timeout;
  pods.skips_silent = true;
  for (Strings told;; pause_for(50ms)) {
    Strings missing;
    for (size_t i = 0; i < pods.size(); ++i) {
      if (!pods.reached(i)) missing.push_back(plan.hosts[i].name);
    }
    if (missing.empty()) return;
    if (monotonic_now() > end)
      throw TpuError(Problem::no_machines,
                     fmt::format("after {} (`kubernetes.wait`), Kubernetes has not replaced {}",
                                 format_duration(timeout), join_some(missing)),
                     "`kubectl get events` shows why");
    if (std::exchange(told, missing).empty())
      say(Notice::info("waiting for Kubernetes to replace " + join_some(missing)));
  }
}

class FromController final : public Provider {
 public:
  using Provider::Provider;

  void finish(bool is_needed) override {
    if (HostGroup* pods = holder_ ? holder_->group() : nullptr)
      set_linger(*pods, is_needed ? kForFetching : 0ms, draft().plan.timeouts.connect);
    holder_.reset();
  }

 private:
  Plan find_hosts(Fleet& fleet, const Say& say) override {
    Plan plan = plan_on_pods(draft(), {draft().request.variable(kGroupVariable)});
    if (HostGroup* pods = holder_ ? holder_->group() : nullptr) {
      await_replacements(*pods, plan, std::max(draft().spec.pods.value_or(PodWish{}).wait, plan.restart.wait),
                         say);
      return plan;
    }
    replace_file(pods::kLingerFile,
                 std::to_string(std::chrono::duration_cast<std::chrono::seconds>(kForAttaching).count()));
    holder_.emplace(fleet.images()).hold(plan);
    return plan;
  }

  std::optional<Holder> holder_;
};

}  // namespace

std::unique_ptr<Provider> make_kubernetes_provider(Draft draft) {
  if (!draft.request.variable(kGroupVariable).empty())
    return std::make_unique<FromController>(std::move(draft));
  return std::make_unique<FromOutside>(std::move(draft));
}

}  // namespace tpurun
