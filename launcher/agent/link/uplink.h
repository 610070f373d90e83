// The agent's side of the link. The agent outlives any one link, within a lease.
//
// Each login starts a short-lived relay, which hands its stdin and stdout to the agent and then
// only waits, so that sshd keeps the session open.
#pragma once

#include "base/file.h"
#include "base/poller.h"
#include "launcher/protocol/channel.h"
#include "launcher/protocol/leases.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

struct LinkSettings {
  std::string name;
  Leases leases;
  Duration redial_lease{};
};

class Uplink {
 public:
  Uplink(LinkSettings settings, std::function<void(Order)> on_order,
         std::function<void(const Report&)> on_report);

  /// Replaces the current link. `relay` is held open for as long as the link lasts.
  void attach(Fd in, Fd out, Fd relay);
  /// Waits for a relay to bring the first link. Returns whether one has.
  bool await_link(Duration timeout);
  void watch(Poller& poller);
  void post(const Report& report);

  /// Whether more output may be queued. Other reports always may, so they never wait behind much of it.
  bool has_room() const;
  bool flushed() const { return channel_.unsent().empty(); }
  bool attached() const { return static_cast<bool>(in_); }
  /// tpurun has been away for too long; this never turns back.
  bool expired() const { return expired_; }
  /// Whether tpurun has fallen silent or has handed over, as opposed to having been killed.
  bool may_go_on() const { return may_go_on_; }
  /// Takes leave of tpurun, and then counts as expired.
  void hand_over();

  std::vector<Report> take_unacknowledged();
  /// When bytes last came that were more than a heartbeat.
  Time moved_at() const { return moved_at_; }
  /// When it expires, unless tpurun is heard before.
  Time lease_end() const { return lease_end_; }
  Time confirmed_at() const { return channel_.confirmed_at(); }
  const Leases& leases() const { return settings_.leases; }

 private:
  void accept_relay();
  void receive();
  void flush();
  void detach();
  void dismiss_relay();

  LinkSettings settings_;
  std::function<void(Order)> on_order_;
  std::function<void(const Report&)> on_report_;
  Channel channel_;
  Fd listener_, new_relay_;
  Fd in_, out_, relay_;
  Time lease_end_{}, next_beat_{}, last_heard_{}, moved_at_{};
  bool expired_ = false, may_go_on_ = true, hands_over_ = false;
};

/// Hands stdin and stdout to an agent that listens already, or will within `timeout`. The result becomes
/// readable when that agent lets go of the link, and is empty if there is none.
Fd relay_to_agent(const std::string& name, Duration timeout);
/// Waits for that. Returns whether the agent has gone, as opposed to going on without the link.
bool await_end_of_link(const Fd& relay);
void print_marker(int fd, std::string_view words);

}  // namespace tpurun::agent
