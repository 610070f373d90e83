// A login to every host of a plan, to ask questions and start no job.
#pragma once

#include <deque>

#include "launcher/transport/link.h"

namespace tpurun {

/// Every call blocks, within a deadline, and throws Interrupted once a stop signal has been noted.
class Visit {
 public:
  using OrderFor = std::function<std::optional<Order>(size_t host)>;

  /// They differ where the plan has a container.
  enum class To : uint8_t { host, workplace };

  /// Returns when every host has been reached or given up.
  Visit(const Plan& plan, AgentImages agent, To where = To::host, bool carries_bulk = false);
  /// Ends the agents, and whatever `activate` has left.
  ~Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  /// Each host's answer; nothing from one that got no order, is not reached, or refused.
  template <class Wanted>
  std::vector<std::optional<Wanted>> ask(const OrderFor& order_for, Duration timeout) {
    std::vector<std::optional<Wanted>> replies;
    for (const std::optional<Report>& report : gather(order_for, Report(Wanted{}).index(), timeout))
      replies.push_back(report && std::holds_alternative<Wanted>(*report)
                            ? std::optional(std::get<Wanted>(*report))
                            : std::nullopt);
    return replies;
  }

  /// Keeps up to `window` orders under way to each host, until `order_for` has no more and all are answered.
  /// A host is given up once nothing has come from it for `timeout`.
  void stream(const OrderFor& order_for, size_t window,
              const std::function<void(size_t host, const FilesRead&)>& take, Duration timeout);

  void send(size_t host, const Order& order) { links_[host].send(order); }
  /// The answer to what has been sent. The host is given up once nothing has come from it for `timeout`.
  template <class Wanted>
  std::optional<Wanted> await_moving(size_t host, Duration timeout) {
    const std::optional<Report> report = await_moving(host, Report(Wanted{}).index(), timeout);
    return report && std::holds_alternative<Wanted>(*report) ? std::optional(std::get<Wanted>(*report))
                                                             : std::nullopt;
  }

  std::function<void(size_t host, const Report&)> on_report = [](size_t, const Report&) {};

  bool reached(size_t host) const { return !is_over(hosts_[host].state); }
  /// The first thing that went wrong with the host.
  const std::optional<Refused>& trouble(size_t host) const { return hosts_[host].trouble; }

 private:
  struct Guest {
    LinkState state = LinkState::dialing;
    std::optional<Refused> trouble;
    bool is_awaited = false;
    std::optional<Report> reply;
  };

  std::vector<std::optional<Report>> gather(const OrderFor& order_for, size_t wanted, Duration timeout);
  std::optional<Report> await_moving(size_t host, size_t wanted, Duration timeout);
  /// Runs the loop until no host is awaited, the time is up or, if `interruptible`, a stop signal comes.
  void await(Duration timeout, bool interruptible);
  void settle(Guest& host);

  EventLoop loop_;
  DialContext context_;
  std::vector<Guest> hosts_;
  std::deque<Link> links_;
  std::function<void(size_t host, const FilesRead&)> on_streamed_;
  size_t awaited_ = 0;
  std::optional<size_t> wanted_;
  bool leaving_ = false;
};

}  // namespace tpurun
