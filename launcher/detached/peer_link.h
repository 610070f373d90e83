// Either end of the link between an agent and the replica. It outlives any one connection.
#pragma once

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

  run::Lease lease{{}, {}};  ///< It is set when the replica takes over.

 private:
  peer::ConnectionPtr connection_;
  Channel channel_;
  Time next_beat_{};
};

}  // namespace tpurun::detached
