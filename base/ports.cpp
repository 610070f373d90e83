#include "base/ports.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/local_socket.h"
#include "base/network.h"

namespace tpurun {

Fd bind_everywhere(int port, bool reuse) {
  for (const char* any : {"::", "0.0.0.0"}) {
    const Endpoint endpoint = Endpoint::parse(any, port).value_or(Endpoint{});
    Fd socket(::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket) continue;
    const int off = 0;
    setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    const int reusing = reuse ? 1 : 0;
    setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &reusing, sizeof reusing);
    if (bind(socket.get(), endpoint.get(), endpoint.size) == 0) return socket;
    if (errno == EADDRINUSE) break;
  }
  return {};
}

Fd listen_everywhere(int port, bool reuse) {
  Fd socket = bind_everywhere(port, reuse);
  if (!socket || listen(socket.get(), SOMAXCONN) != 0)
    throw_errno("cannot listen on port " + std::to_string(port));
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

int PortClaims::claim() {
  constexpr int kFirst = 20000;
  constexpr int kCount = 9000;  // Short of 29400 and 29500, which torchrun's users take.
  uint16_t start = 0;
  if (getentropy(&start, sizeof start) != 0) throw_errno("cannot pick a port");
  for (int i = 0; i < kCount; ++i) {
    const int port = kFirst + ((start + i) % kCount);
    Fd claim = bind_local("tpurun/port/" + std::to_string(port), SOCK_DGRAM);
    if (!claim || !bind_everywhere(port)) continue;
    claims_.push_back(std::move(claim));
    return port;
  }
  throw_errno("cannot find a free port");
}

}  // namespace tpurun
