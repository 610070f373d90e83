// The host's TCP sockets. /proc/PID/io does not count what goes through send and recv, so an upload
// would pass for idleness without these.
#pragma once

#include <cstdint>
#include <unordered_map>

namespace tpurun::agent {

struct TcpSocket {
  bool listening = false;
  int local_port = 0, remote_port = 0;
  uint64_t bytes = 0;      ///< Sent and received over its life.
  uint64_t new_bytes = 0;  ///< Since the table was read before.
};
/// By inode.
using TcpSockets = std::unordered_map<uint64_t, TcpSocket>;

/// Those that listen or are established. Empty on a kernel without sock_diag.
TcpSockets read_tcp_sockets(const TcpSockets& before);

/// Whether any process listens there. Looking, unlike connecting, does not disturb a server.
bool port_is_open(int port);

}  // namespace tpurun::agent
