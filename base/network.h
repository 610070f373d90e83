#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace tpurun {

/// An IPv4 or IPv6 address with a port.
struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  /// From a numeric address; it never looks a name up.
  static std::optional<Endpoint> parse(const std::string& address, int port);
  static Endpoint local_end_of(int socket);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  std::string address() const;
};

struct InterfaceAddress {
  std::string interface, address;
};
/// The addresses of this machine's interfaces that are up, IPv4 first, without link-local ones.
std::vector<InterfaceAddress> interface_addresses();
/// Equal for processes that share a network stack.
std::string network_name();
bool is_loopback(const std::string& address);
/// "host:port", with brackets around an IPv6 address.
std::string with_port(const std::string& address, const std::string& port);

/// Begins a TCP connection, which is settled once the socket is writable. Sets errno on failure.
Fd begin_connect(const Endpoint& endpoint);
/// Why a connection failed, as an errno value; 0 if it did not.
int socket_error(int socket);

}  // namespace tpurun
