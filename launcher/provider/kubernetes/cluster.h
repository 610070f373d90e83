// A namespace of a cluster, through the user's own kubectl. Every call blocks, and throws TpuError and
// Interrupted.
#pragma once

#include <memory>

#include "launcher/supervisor/verdict.h"
#include "resolver/kubernetes/reasons.h"

namespace tpurun::kubernetes {

class Cluster {
 public:
  Cluster(const std::string& context, const std::string& space, Duration timeout);

  /// With the context and the namespace.
  const Strings& kubectl() const { return kubectl_; }
  /// The same under the names that they have now, so that a later `kubectl config use-context` does not
  /// mislead a run.
  Cluster pinned() const;
  /// "CONTEXT/NAMESPACE"
  std::string name() const { return context_ + "/" + space_; }

  Json get(const Strings& arguments) const;
  std::vector<Pod> list_pods(const std::string& selector) const;
  /// Gives what the cluster has made of each.
  std::vector<Json> create(const std::vector<Json>& objects, bool is_trial = false) const;
  /// Its Jobs, which take their pods and the Service with them.
  void remove(const std::string& selector) const;
  /// Each right that tpurun needs and the user lacks.
  Strings find_missing_rights() const;

 private:
  std::string run(const Strings& arguments, std::string_view input = {}) const;

  std::string context_, space_;
  Duration timeout_;
  Strings kubectl_{"kubectl"};
};

/// Follows a group's pods on a thread of its own, with one call to the API server. It remembers those that
/// are deleted, which take their reasons with them.
class PodWatch {
 public:
  PodWatch(const Cluster& cluster, const std::string& group);
  ~PodWatch();
  PodWatch(const PodWatch&) = delete;
  PodWatch& operator=(const PodWatch&) = delete;

  struct View {
    std::vector<Pod> pods;  ///< The oldest first.
    std::string trouble;    ///< Why it is out of date.
  };
  using Look = std::function<View()>;
  /// The result may outlive this.
  Look look() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tpurun::kubernetes
