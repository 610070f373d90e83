// Either end of the TCP link between an agent and the deputy. It outlives any one connection.
#pragma once

#include <array>

#include "base/file.h"
#include "base/poller.h"
#include "launcher/protocol/channel.h"

namespace tpurun::deputy {

/// What an agent says first on each connection.
struct PeerHello {
  std::array<char, 32> secret{};
  uint64_t host = 0;
  uint64_t orders_obeyed = 0;
};

class PeerLink {
 public:
  using OnMessage = std::function<void(std::string_view)>;

  void attach(Fd socket);
  void detach() { socket_.reset(); }
  bool attached() const { return static_cast<bool>(socket_); }
  void post(std::string message) { channel_.post(std::move(message)); }
  /// `on_message` may throw ProtocolError, which ends the connection.
  void watch(Poller& poller, Duration heartbeat, const OnMessage& on_message);
  /// Never, until something has come.
  std::optional<Time> last_heard() const { return last_heard_; }

 private:
  void receive(const OnMessage& on_message);

  Fd socket_;
  Channel channel_;
  Time next_beat_{};
  std::optional<Time> last_heard_;
};

}  // namespace tpurun::deputy
