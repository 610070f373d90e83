// Either end of the link between an agent and the replica. It outlives any one connection.
#pragma once

#include <deque>

#include "launcher/peer/connection.h"
#include "launcher/protocol/channel.h"
#include "launcher/run/handover/lease.h"

namespace tpurun::detached {

/// What an agent says first on each connection.
struct PeerHello {
  uint64_t host = 0;
  uint64_t orders_obeyed = 0;
};

class PeerLink {
 public:
  using OnMessage = std::function<void(std::string_view)>;

  /// `on_message` may throw ProtocolError, which ends the connection.
  void attach(peer::ConnectionPtr connection, OnMessage on_message);
  void detach();
  void hang_up_if_silent(Poller& poller);
  bool attached() const { return connection_ && connection_->is_open(); }
  void post(std::string message) { channel_.post(std::move(message)); }
  void watch(Poller& poller, Duration heartbeat);
  /// See Channel::confirmed_at.
  Time confirmed_at() const { return std::max(channel_.confirmed_at(), lease.began()); }

  run::Lease lease{{}, {}};  ///< It is set when the replica takes over.

 private:
  peer::ConnectionPtr connection_;
  Channel channel_;
  Time next_beat_{};
};

// The latest messages of a conversation, from which it can go on with a partner who has heard fewer.

template <class Message>
class Backlog {
 public:
  void add(Message message) { kept_.emplace_back(monotonic_now(), std::move(message)); }
  void forget_before(Time time) {
    for (; !kept_.empty() && kept_.front().first < time; kept_.pop_front()) ++forgotten_;
  }

  /// Gives all after the first `heard`, and keeps none. False if some of them are forgotten.
  template <class Take>
  bool resume_after(uint64_t heard, const Take& take) {
    for (uint64_t i = heard - forgotten_; heard >= forgotten_ && i < kept_.size(); ++i) take(kept_[i].second);
    kept_.clear();
    return heard >= forgotten_;
  }

 private:
  std::deque<std::pair<Time, Message>> kept_;
  uint64_t forgotten_ = 0;
};

}  // namespace tpurun::detached
