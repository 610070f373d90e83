// The links to an attempt's spares. They are prepared like the job's hosts, and then only stand by. One that
// is out of reach is tried again for as long as the attempt lasts.
#pragma once

#include <deque>

#include "launcher/supervisor/events.h"
#include "launcher/transport/link.h"

namespace tpurun {

class Spares {
 public:
  /// `host` is numbered as in Plan::host_or_spare.
  struct Handlers {
    std::function<void(int host)> prepare;
    std::function<void(int host, const Report&)> on_report;
    std::function<void(const SpareChanged&)> on_change;
  };

  Spares(DialContext& context, Handlers handlers);

  void open();
  void send(int host, const Order& order);
  /// Nothing unless it stands by.
  const std::optional<Prepared>& prepared(int host) const { return spares_[spare_index(host)].prepared; }
  /// Ends the agents of all that have not been told something else.
  void dismiss(const std::function<bool(int host)>& has_other_orders = [](int) { return false; });
  /// After `dismiss`, calls back once all links have closed, or have had their time.
  void when_gone(Callback then);

 private:
  struct Spare {
    explicit Spare(EventLoop& loop) : timer(loop) {}

    std::optional<Link> link;
    Timer timer;
    std::optional<Prepared> prepared;
    bool is_reached = false, has_refused = false;
  };

  size_t spare_index(int host) const { return static_cast<size_t>(host) - context_.plan.hosts.size(); }
  int host_of(size_t spare) const { return static_cast<int>(context_.plan.hosts.size() + spare); }
  void dial(size_t index);
  void on_report(size_t index, const Report& report);
  void on_link_change(size_t index, LinkState state, const Failure& why);
  void await_progress(size_t index);
  void refuse(size_t index, const std::string& trouble);
  void call_back_if_gone();

  DialContext& context_;
  Handlers handlers_;
  std::deque<Spare> spares_;
  bool is_dismissed_ = false;
  Callback when_gone_;
  Timer last_wait_{context_.loop};
};

}  // namespace tpurun
