#include "base/network.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace tpurun {

std::optional<Endpoint> Endpoint::parse(const std::string& address, int port) {
  Endpoint endpoint;
  auto* v4 = reinterpret_cast<sockaddr_in*>(&endpoint.storage);
  auto* v6 = reinterpret_cast<sockaddr_in6*>(&endpoint.storage);
  if (inet_pton(AF_INET, address.c_str(), &v4->sin_addr) == 1) {
    v4->sin_family = AF_INET;
    v4->sin_port = htons(static_cast<uint16_t>(port));
    endpoint.size = sizeof *v4;
  } else if (inet_pton(AF_INET6, address.c_str(), &v6->sin6_addr) == 1) {
    v6->sin6_family = AF_INET6;
    v6->sin6_port = htons(static_cast<uint16_t>(port));
    endpoint.size = sizeof *v6;
  } else {
    return std::nullopt;
  }
  return endpoint;
}

Endpoint Endpoint::local_end_of(int socket) {
  Endpoint endpoint;
  getsockname(socket, endpoint.get(), &endpoint.size);
  return endpoint;
}

std::string Endpoint::address() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const void* bytes = &reinterpret_cast<const sockaddr_in*>(&storage)->sin_addr;
  if (storage.ss_family == AF_INET6) bytes = &reinterpret_cast<const sockaddr_in6*>(&storage)->sin6_addr;
  inet_ntop(storage.ss_family, bytes, text.data(), text.size());
  return text.data();
}

std::vector<InterfaceAddress> interface_addresses() {
  std::vector<InterfaceAddress> found;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
      if ((entry->ifa_flags & IFF_UP) == 0) continue;
      Endpoint endpoint;
      std::memcpy(&endpoint.storage, entry->ifa_addr,
                  family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
      const std::string address = endpoint.address();
      if (!address.starts_with("fe80:")) found.push_back({entry->ifa_name, address});
    }
  }
  freeifaddrs(list);
  return found;
}

std::string network_name() {
  const std::string boot = read_file("/proc/sys/kernel/random/boot_id").value_or(random_word(16));
  return std::string(trim(boot)) + read_link("/proc/self/ns/net");
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

std::string with_port(const std::string& address, const std::string& port) {
  return (contains(address, ":") ? "[" + address + "]" : address) + ":" + port;
}

Fd begin_connect(const Endpoint& endpoint) {
  Fd socket(::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return socket;
  const int on = 1;  // With Nagle's algorithm an SSH handshake takes four times as long.
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (connect(socket.get(), endpoint.get(), endpoint.size) != 0 && errno != EINPROGRESS) socket.reset();
  return socket;
}

int socket_error(int socket) {
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

}  // namespace tpurun
