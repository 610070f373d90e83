// What an agent does in place of stopping its workers when tpurun has gone: it reports to the chief's
// stand-in, and keeps its output on disk.
#pragma once

#include <memory>
#include "launcher/detached/spool.h"
#include "launcher/detached/stand_in.h"
#include "launcher/protocol/leases.h"

namespace tpurun::detached {

class Fallback {
 public:
  Fallback(Leases leases, std::function<void(const Order&)> obey) : leases_(leases), obey_(std::move(obey)) {}
  Fallback(const Fallback&) = delete;
  Fallback& operator=(const Fallback&) = delete;
  ~Fallback();

  /// Every order that comes from tpurun, and every report, passes here.
  void note(const Order& order);
  void note(const Report& report);
  void on_request(int signal);

  bool stands_by() const { return !settings_.spool.empty(); }
  /// `unacknowledged` is what tpurun may not have got.
  void take_effect(const std::vector<Report>& unacknowledged);
  bool is_in_effect() const { return began_.has_value(); }
  void watch(agent::Poller& poller);
  /// There is no supervisor any more, so the workers must be stopped.
  bool has_failed() const { return has_failed_; }
  /// Whether the last reports have been heard, and the stand-in, if it is here, has its verdict.
  bool may_exit() const { return (!link_.attached() || has_failed_) && (!stand_in_ || stand_in_->is_done()); }

 private:
  void stand_by(const Standby& order);
  void dial(agent::Poller& poller);
  void on_order(const Order& order);

  Leases leases_;
  std::function<void(const Order&)> obey_;
  Standby settings_;
  Fd owner_lock_;
  std::unique_ptr<StandIn> stand_in_;
  Backlog<Report> reports_;
  uint64_t orders_obeyed_ = 0;
  std::optional<Time> began_;
  std::optional<SpoolWriter> spool_;
  PeerLink link_;
  Fd dialling_;
  Time next_dial_{};
  bool is_wanted_ = false, is_heard_ = false, has_failed_ = false, has_said_bye_ = false;
};

}  // namespace tpurun::detached
