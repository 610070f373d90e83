#include "launcher/agent/watch/control.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/local_socket.h"
#include "runtime/wire.h"

namespace tpurun::agent {

ControlSocket::ControlSocket()
    : name_("tpurun/task/" + random_word(16)),
      socket_(bind_local(name_, SOCK_DGRAM | SOCK_NONBLOCK)),
      listener_(bind_local(name_ + wire::kLineSuffix, SOCK_STREAM | SOCK_NONBLOCK)) {
  const int on = 1;
  if (!socket_ || !listener_ || listen(listener_.get(), SOMAXCONN) != 0 ||
      setsockopt(socket_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0)
    throw_errno("cannot make a socket");
}

std::optional<Datagram> ControlSocket::receive() {
  std::optional<Received> received = receive_with_sender(socket_.get());
  if (!received) return std::nullopt;
  if (received->uid != getuid() && received->uid != 0) return Datagram{};
  return Datagram{received->pid, std::move(received->bytes), std::move(received->address)};
}

void ControlSocket::acknowledge(const Datagram& datagram) {
  tpurun::acknowledge(socket_.get(), datagram.address);
}

}  // namespace tpurun::agent
