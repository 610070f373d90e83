#include "base/local_socket.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstring>

namespace tpurun {
namespace {

template <class Call>
Fd open_local(const std::string& name, int type, Call call) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  Fd socket(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (socket && call(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) socket.reset();
  return socket;
}

using Descriptors = std::array<int, 2>;

struct Envelope {
  char byte = 0;
  iovec payload{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Descriptors))> control{};
  msghdr message{
      .msg_iov = &payload, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

Fd bind_local(const std::string& name, int type) { return open_local(name, type, bind); }
Fd connect_local(const std::string& name, int type) { return open_local(name, type, connect); }

Fd accept_local(int listener, int flags) {
  while (Fd caller{accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | flags)}) {
    if (peer_is_same_user(caller.get())) return caller;
  }
  return {};
}

Fd make_memory_file(std::string_view bytes) {
  Fd file(memfd_create("tpurun", MFD_CLOEXEC));
  write_all(file.get(), bytes);
  return file;
}

bool peer_is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

bool send_descriptors(int socket, int first, int second) {
  Envelope envelope;
  const Descriptors descriptors{first, second};
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_len = CMSG_LEN(sizeof descriptors);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), sizeof descriptors);
  return sendmsg(socket, &envelope.message, MSG_NOSIGNAL) == 1;
}

std::optional<std::pair<Fd, Fd>> receive_descriptors(int socket) {
  Envelope envelope;
  if (recvmsg(socket, &envelope.message, MSG_CMSG_CLOEXEC) != 1) return std::nullopt;
  Descriptors descriptors{};
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  if (header == nullptr || header->cmsg_len != CMSG_LEN(sizeof descriptors)) return std::nullopt;
  std::memcpy(descriptors.data(), CMSG_DATA(header), sizeof descriptors);
  return std::pair(Fd(descriptors[0]), Fd(descriptors[1]));
}

std::optional<Received> receive_with_sender(int socket) {
  std::array<char, 4096> text;
  iovec payload{text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  std::array<char, sizeof(sockaddr_un)> address;
  msghdr message{.msg_name = address.data(),
                 .msg_namelen = address.size(),
                 .msg_iov = &payload,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const ssize_t count = recvmsg(socket, &message, 0);
  if (count < 0 && errno == EAGAIN) return std::nullopt;
  const cmsghdr* header = count > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS) return Received{};
  ucred sender{};
  std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
  return Received{{text.data(), static_cast<size_t>(count)},
                  sender.pid,
                  sender.uid,
                  {address.data(), message.msg_namelen}};
}

void acknowledge(int socket, const std::string& address) {
  sockaddr_un to{};
  const auto size = static_cast<socklen_t>(address.copy(reinterpret_cast<char*>(&to), sizeof to));
  if (size > 0) sendto(socket, "", 0, MSG_DONTWAIT, reinterpret_cast<const sockaddr*>(&to), size);
}

}  // namespace tpurun
