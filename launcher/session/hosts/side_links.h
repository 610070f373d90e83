// Links that serve something beside a run's attempts, and so last through them. They have a thread of their
// own, and a link that is lost is dialled again.
#pragma once

#include <deque>
#include <thread>

#include "launcher/transport/link.h"

namespace tpurun {

class SideLinks {
 public:
  /// These run on that thread.
  struct Handlers {
    std::function<void(size_t host, const Report&)> on_report;
    std::function<void(size_t host, bool is_up)> on_change;  ///< With a new agent, or without one.
  };

  SideLinks(Plan plan, AgentImages agents, Handlers handlers);
  SideLinks(const SideLinks&) = delete;
  SideLinks& operator=(const SideLinks&) = delete;
  ~SideLinks() { stop(); }

  void start();
  /// Ends the agents and the thread. No handler runs afterwards.
  void stop();

  // These are only for that thread, or for the time before it starts.
  EventLoop& loop() { return loop_; }
  void send(size_t host, const Order& order);
  const Plan& plan() const { return plan_; }

 private:
  struct Side {
    explicit Side(EventLoop& loop) : redial(loop) {}
    std::optional<Link> link;
    Timer redial;
    bool is_reached = false;
  };
  void dial(size_t host);
  void on_link_change(size_t host, LinkState state);
  void stop_if_all_gone();

  Plan plan_;
  Handlers handlers_;
  EventLoop loop_;
  DialContext context_;
  std::deque<Side> sides_;
  Timer deadline_{loop_};
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tpurun
