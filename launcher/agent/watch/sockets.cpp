#include "launcher/agent/watch/snapshot.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>

#include <array>
#include <cstring>

namespace tpurun::agent {
namespace {

constexpr unsigned kEstablished = 1, kDialling = 2;
constexpr unsigned kListening = 10;

void add_socket(const nlmsghdr* header, TcpSockets& sockets) {
  const auto* message = static_cast<const inet_diag_msg*>(NLMSG_DATA(header));
  TcpSocket socket{message->idiag_state == kListening, message->idiag_state == kEstablished,
                   ntohs(message->id.idiag_sport), ntohs(message->id.idiag_dport)};
  auto left = static_cast<unsigned>(header->nlmsg_len - NLMSG_LENGTH(sizeof *message));
  for (const auto* attribute = reinterpret_cast<const rtattr*>(message + 1); RTA_OK(attribute, left);
       attribute = RTA_NEXT(attribute, left)) {
    if (attribute->rta_type != INET_DIAG_INFO) continue;
    tcp_info info{};
    std::memcpy(&info, RTA_DATA(attribute), std::min<size_t>(sizeof info, RTA_PAYLOAD(attribute)));
    socket.bytes = info.tcpi_bytes_acked + info.tcpi_bytes_received;
  }
  sockets[message->idiag_inode] = socket;
}

void dump_family(int netlink, uint8_t family, TcpSockets& sockets) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof request,
             .nlmsg_type = SOCK_DIAG_BY_FAMILY,
             .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
            {.sdiag_family = family,
             .sdiag_protocol = IPPROTO_TCP,
             .idiag_ext = 1U << (INET_DIAG_INFO - 1),
             .idiag_states = (1U << kEstablished) | (1U << kDialling) | (1U << kListening)}};
  if (send(netlink, &request, sizeof request, 0) < 0) return;
  alignas(nlmsghdr) std::array<char, 32768> buffer;
  for (ssize_t count = 0; (count = recv(netlink, buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
    auto left = static_cast<unsigned>(count);
    for (auto* header = reinterpret_cast<nlmsghdr*>(buffer.data()); NLMSG_OK(header, left);
         header = NLMSG_NEXT(header, left)) {
      if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY) return;
      add_socket(header, sockets);
    }
  }
}

}  // namespace

TcpSockets read_tcp_sockets() {
  TcpSockets sockets;
  const Fd netlink(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  dump_family(netlink.get(), AF_INET, sockets);
  dump_family(netlink.get(), AF_INET6, sockets);
  std::unordered_set<int> served_ports;
  for (const auto& [inode, socket] : sockets) {
    if (socket.listening) served_ports.insert(socket.local_port);
  }
  for (auto& [inode, socket] : sockets) socket.was_accepted = served_ports.contains(socket.local_port);
  return sockets;
}

std::unordered_set<uint64_t> read_local_listeners() {
  constexpr std::string_view kAcceptsConnections = "00010000";
  std::unordered_set<uint64_t> inodes;
  for (const std::string_view line : file_lines("/proc/net/unix")) {
    const auto fields = words(line);
    if (fields.size() > 6 && fields[3] == kAcceptsConnections) inodes.insert(number_in<uint64_t>(fields[6]));
  }
  return inodes;
}

bool port_is_open(int port) {
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    for (const std::string_view line : file_lines(path)) {
      const auto fields = words(line);
      if (fields.size() > 3 && parse_integer(fields[3], 16) == kListening &&
          parse_integer(split(fields[1], ':').back(), 16) == port)
        return true;
    }
  }
  return false;
}

}  // namespace tpurun::agent
