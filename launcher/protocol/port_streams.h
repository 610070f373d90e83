// TCP connections that are carried over a link, for `ports`. tpurun and the agent each have one end.
#pragma once

#include <map>

#include "base/file.h"
#include "launcher/protocol/orders.h"

namespace tpurun {

class PortStreams {
 public:
  /// Throws std::system_error.
  explicit PortStreams(std::function<void(const PortData&)> send);

  /// Once this is readable, `pump` has work.
  int fd() const { return events_.get(); }
  void pump();
  /// Carries a caller's connection to that port of the other end's loopback.
  void open(Fd caller, int port);
  /// For the agent, a message with a port opens a connection.
  void take(const PortData& data);
  void close_all() { streams_.clear(); }

 private:
  struct Stream {
    Fd socket;
    std::string unwritten;
    size_t under_way = 0;  ///< Sent, and not yet written by the other end.
    bool has_read_all = false, has_heard_all = false;
  };
  void add(uint32_t id, Fd socket);
  /// Returns whether the stream goes on.
  bool advance(uint32_t id, Stream& stream);

  std::function<void(const PortData&)> send_;
  Fd events_;
  std::map<uint32_t, Stream> streams_;
  uint32_t last_id_ = 0;
};

}  // namespace tpurun
