// What an attempt does on a host in place of stopping its workers when tpurun has gone: it reports to the
// chief's replica, and keeps its output in a spool.
#pragma once

#include "launcher/detached/replica.h"
#include "launcher/detached/spool.h"

namespace tpurun::detached {

/// How an attempt has ended on one host. The times are those of monotonic_now.
struct PartEnded {
  std::string result;       ///< The replica's, if this host has been told.
  bool has_parted = false;  ///< Its lease has run out, and so has the replica's.
  std::optional<Time> launched_at, stepped_at, saved_at;
  Time heard_at{};
};

class Upstream : Pinned {
 public:
  Upstream(Leases leases, std::function<void(const Order&)> obey, std::function<void(const Report&)> tell)
      : leases_(leases), obey_(std::move(obey)), tell_(std::move(tell)) {}
  ~Upstream();

  /// Every order that comes from tpurun, and every report, passes here.
  void note(const Order& order);
  void note(const Report& report);
  /// No tpurun has begun this attempt, so the replica's orders start its workers.
  void trust_replica() { is_wanted_ = is_trusting_ = true; }

  bool has_replica() const { return !settings_.spool.empty() && !settings_.is_trial; }
  /// `unacknowledged` is what tpurun may not have got.
  void take_effect(const std::vector<Report>& unacknowledged);
  const std::string& spool() const { return settings_.spool; }
  bool is_in_effect() const { return spool_.has_value(); }
  void watch(Poller& poller);
  Time lease_end() const { return link_.lease.end(); }
  /// When those who could call this host lost are known to have heard it.
  Time confirmed_at() const { return replica_ ? replica_->confirmed_at() : link_.confirmed_at(); }
  /// There is no supervisor any more, so the workers must be stopped.
  bool has_failed() const { return has_failed_; }
  /// Whether they are to have time for a checkpoint then.
  bool has_grace() const { return stop_ && stop_ != RunRequest::kill; }
  /// Whether the last reports have been heard, and the replica, if it is here, has its verdict.
  bool may_end() const { return (!link_.attached() || has_failed_) && (!replica_ || replica_->is_done()); }
  PartEnded ending() const;

 private:
  void learn_address(const ReplicaAddress& order);
  void dial(Poller& poller);
  void try_replica(Poller& poller);
  void note_progress(const Order& order);
  void give_up();
  void on_order(const Order& order);
  void take_requests();

  Leases leases_;
  std::function<void(const Order&)> obey_;
  std::function<void(const Report&)> tell_;
  ReplicaAddress settings_;
  Ownership ownership_;
  std::unique_ptr<Replica> replica_;
  Backlog<Report> reports_;
  uint64_t orders_obeyed_ = 0;
  std::optional<Time> trial_began_at_;
  std::optional<SpoolWriter> spool_;
  PeerLink link_;
  std::optional<peer::Dial> dialling_, trial_;
  Time dialled_at_ = -kNever;
  PartEnded ended_;
  std::optional<RunRequest> stop_;
  bool is_trusting_ = false, is_wanted_ = false, is_heard_ = false, has_failed_ = false,
       has_said_bye_ = false;
};

}  // namespace tpurun::detached
