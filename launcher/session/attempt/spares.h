// An attempt's spares. They are prepared like the job's hosts, and then only stand by.
#pragma once

#include "launcher/session/hosts/host_group.h"

namespace tpurun {

/// `host` is numbered as in Plan::host_or_spare. It is only for handlers, or during a Turn.
class Spares {
 public:
  Spares(EventLoop& loop, const Plan& plan, std::function<void(const SpareChanged&)> on_change);

  /// Returns whether it is to be prepared now.
  bool on_link_change(size_t host, LinkState state, const Failure& why);
  void on_report(size_t host, const Report& report);
  /// Nothing unless it stands by.
  const std::optional<Prepared>& prepared(size_t host) const {
    return spares_[host - plan_.hosts.size()].prepared;
  }

  /// True once each time that it has been prepared.
  bool take_newly_prepared(size_t host) {
    return prepared(host) && std::exchange(spares_[host - plan_.hosts.size()].is_new, false);
  }

 private:
  struct Spare {
    explicit Spare(EventLoop& loop) : timer(loop) {}
    Timer timer;
    std::optional<Prepared> prepared;
    bool is_reached = false, has_refused = false, is_new = false;
  };

  void await_progress(size_t index);
  void refuse(size_t index, const std::string& trouble);

  const Plan& plan_;
  std::function<void(const SpareChanged&)> on_change_;
  std::deque<Spare> spares_;
};

}  // namespace tpurun
