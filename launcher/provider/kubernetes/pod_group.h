// One run's pods, as the machine that has kubectl makes, holds and ends them. Every call blocks, and throws
// TpuError and Interrupted.
#pragma once

#include "launcher/provider/claims.h"
#include "launcher/provider/holder.h"
#include "launcher/provider/kubernetes/cluster.h"
#include "resolver/spec/resolve.h"

namespace tpurun::kubernetes {

/// Inside a controller's pod, it names the group.
inline constexpr const char* kGroupVariable = "TPURUN_POD_GROUP";

/// The group of that name that would serve the draft. `run_id` gives it a controller.
Group describe_group(const Draft& draft, AgentImages agents, const std::string& name, const std::string& key,
                     const std::string& run_id = {});
int port_of(const std::string& group);
/// The draft's plan on those pods.
Plan plan_on_pods(const Draft& draft, Pods pods);

/// Has the pods of those agents end that long after the last agent.
void set_linger(HostGroup& pods, Duration linger, Duration timeout);

class PodGroup : Pinned {
 public:
  PodGroup(Draft draft, AgentImages agents);
  /// What it has made and nobody has taken over goes with it.
  ~PodGroup();

  /// Takes up pods of the same shape, if there are any. With `is_for_run`, only those that no live run has.
  bool find(bool is_for_run);
  void create(const std::string& run_id = {});
  bool exists() const { return !name_.empty(); }
  /// Until all its pods run. It says what they wait for.
  Plan await(Duration timeout, const Say& say);
  /// The pods then last for as long as their door or their controller says.
  void leave(Duration linger = {});
  /// The same, but it goes on holding them.
  void disown() { is_own_ = false; }

  const std::string& name() const { return name_; }
  const Cluster& cluster() const { return cluster_; }
  /// Once `await` has returned.
  const std::string& controller_pod() const { return controller_; }
  PodWatch::Look look() const { return watch_ ? watch_->look() : PodWatch::Look(); }

 private:
  /// For each host its newest pod, or an empty one, and then the controller's.
  std::vector<Pod> current_pods() const;
  Plan plan_on(const std::vector<Pod>& pods) const;
  void hold(const std::vector<Pod>& pods);
  Wait explain(const std::vector<Pod>& pods) const;
  Wait explain_absence(bool is_controller) const;

  Draft draft_;
  PodWish wish_ = draft_.spec.pods.value_or(PodWish{});
  AgentImages agents_;
  Cluster cluster_;
  std::string name_, key_, controller_;
  bool has_controller_ = false, is_own_ = false;
  Fd claim_;                ///< Its file has the key.
  std::vector<Pod> found_;  ///< Until the watch has them.
  std::optional<PodWatch> watch_;
  std::optional<Holder> holder_;
  Strings held_;
};

/// Removes the Jobs of that spec that this machine has made and no live run uses, and gives their groups'
/// names.
Strings remove_unused_groups(const Draft& draft);

}  // namespace tpurun::kubernetes
