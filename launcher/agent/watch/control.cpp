#include "launcher/agent/watch/control.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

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
  std::array<char, 4096> text;
  iovec payload{text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr message{
      .msg_iov = &payload, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const ssize_t count = recvmsg(socket_.get(), &message, 0);
  if (count < 0) return std::nullopt;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS) return Datagram{};
  ucred sender{};
  std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
  if (sender.uid != getuid() && sender.uid != 0) return Datagram{};
  return Datagram{sender.pid, {text.data(), static_cast<size_t>(count)}};
}

}  // namespace tpurun::agent
