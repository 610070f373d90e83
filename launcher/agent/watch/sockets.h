// The host's TCP sockets. /proc/PID/io does not count what goes through send and recv, so an upload
// would pass for idleness without these.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <unordered_set>

namespace tpurun::agent {

struct TcpSocket {
  bool listening = false, established = false;
  int local_port = 0, remote_port = 0;
  uint64_t bytes = 0;         ///< Sent and received over its life.
  bool was_accepted = false;  ///< Something on this host listens on its local port.
};
/// By inode.
using TcpSockets = std::unordered_map<uint64_t, TcpSocket>;

/// Those that listen, are established or are being dialled. Empty on a kernel without sock_diag.
TcpSockets read_tcp_sockets();
/// The inodes of the Unix sockets that listen.
std::unordered_set<uint64_t> read_local_listeners();

/// Whether any process listens there. Looking, unlike connecting, does not disturb a server.
bool port_is_open(int port);

}  // namespace tpurun::agent
