// A plan's hosts, as tpurun sends them on errands outside an attempt. Every call blocks, and throws
// Interrupted.
#pragma once

#include "launcher/session/hosts/host_group.h"
#include "launcher/session/supply/lending.h"
#include "launcher/sync/listing.h"

namespace tpurun {

/// One version of a data set.
struct Tree {
  uint64_t version = 0;
  sync::Listing listing;
  std::string url;  ///< Of the bucket that has the files; otherwise they are on this machine.
  std::function<std::string(const sync::Entry&)> path_of;
};

class Couriers {
 public:
  using Answers = std::vector<std::optional<ErrandDone>>;
  using TaskFor = std::function<std::optional<Errand::Task>(size_t host)>;

  /// The plan's spares count as hosts. It returns when each has been reached or given up.
  Couriers(Fleet& fleet, const Plan& plan, std::string run_id, Lender& lender);

  const Plan& plan() const { return plan_; }
  size_t size() const { return plan_.hosts.size(); }
  HostGroup& group() { return group_; }
  /// It has been reached, and no errand that it `must` do has failed.
  bool is_fit(size_t host) { return !troubles_[host] && group_.reached(host); }
  const std::optional<Finding>& trouble(size_t host) const { return troubles_[host]; }
  void note(size_t host, const ErrandDone& done);

  /// Only the hosts that are fit get one. Those that need keys are lent them.
  Answers ask(const std::string& url, const TaskFor& task_for);
  /// The same, but a host that fails is unfit from then on, and has no answer.
  Answers must(const std::string& url, const TaskFor& task_for);

  /// Gives the hosts all that they need for errands with buckets.
  void equip();
  /// Gives the tree to the hosts that lack it, or to those of one architecture. Gives its hash, or 0 if no
  /// host has it.
  uint64_t spread(const Tree& tree, const std::function<void(int64_t bytes)>& on_copying = {},
                  const std::string& machine = {});

 private:
  Plan plan_;
  std::string run_id_;
  Lender& lender_;
  HostGroup group_;
  std::vector<std::optional<Finding>> troubles_;
};

/// The rclone that tpurun carries for that architecture, or its own; empty if there is none.
std::string find_carried_client(std::string machine = {});

}  // namespace tpurun
