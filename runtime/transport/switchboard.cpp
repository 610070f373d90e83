#include "runtime/transport/switchboard.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/local_socket.h"
#include "base/network.h"
#include "runtime/collectives/schedule.h"

namespace tpurun::peers {
namespace {

constexpr Duration kConnectPatience = 30s;
/// Of those that have not yet said who they are.
constexpr size_t kMostCallers = 128;

void enable(int socket, int option, int value = 1) {
  setsockopt(socket, IPPROTO_TCP, option, &value, sizeof value);
}

size_t local_piece(const Membership& group) {
  return collectives::largest_local_piece(static_cast<size_t>(
      std::ranges::count(group.members(), group.member(group.rank()).host, &Member::host)));
}

/// Gives the reason for a failure in errno.
Fd connect_tcp(Membership& group, const std::string& address, int port) {
  errno = EADDRNOTAVAIL;
  const std::optional<Endpoint> endpoint = Endpoint::parse(address, port);
  Fd socket = endpoint ? begin_connect(*endpoint) : Fd();
  std::array<pollfd, 2> waits{{{socket.get(), POLLOUT, 0}, {group.fd(), POLLIN, 0}}};
  for (const Time deadline = monotonic_now() + kConnectPatience; socket;) {
    rendezvous::doze(waits);
    group.read_news();
    group.throw_if_failed();
    if (waits[0].revents == 0 && monotonic_now() < deadline) continue;
    errno = waits[0].revents == 0 ? ETIMEDOUT : socket_error(socket.get());
    if (errno == 0) break;
    socket.reset();
  }
  return socket;
}

}  // namespace

Switchboard::Switchboard() : secret_(random_word(Hello().secret.size())) {
  const std::string name = "tpurun/peer/" + random_word(16);
  local_listener_ = PrivateFd(bind_local(name, SOCK_STREAM | SOCK_NONBLOCK));
  if (!local_listener_ || listen(local_listener_.get(), SOMAXCONN) != 0)
    throw_errno("cannot listen for peers");
  const int port = environment_value("TPURUN_NUM_NODES") == "1" ? 0 : ports_.claim();
  if (port != 0) {
    tcp_listener_ = PrivateFd(bind_everywhere(port));
    enable(tcp_listener_.get(), TCP_NODELAY);
    enable(tcp_listener_.get(), TCP_DEFER_ACCEPT,
           30);  // A peer speaks at once, so silence cannot crowd it out.
    if (listen(tcp_listener_.get(), SOMAXCONN) != 0) throw_errno("cannot listen for peers");
  }
  contact_ = join({secret_, name, std::to_string(port)}, " ");
}

Link* Switchboard::link(Membership& group, Lane lane, int peer) {
  const bool dials = lane == Lane::sending || (lane == Lane::collective && group.rank() < peer);
  std::unique_lock lock(mutex_);
  std::unique_ptr<Link>& link = links_[{lane, peer}];
  if (!link && !dials) answer_calls(group);
  if (link || !dials) return link.get();
  lock.unlock();
  link = dial(group, lane, peer);  // Only the lane's own thread touches this entry.
  return link.get();
}

std::unique_ptr<Link> Switchboard::dial(Membership& group, Lane lane, int peer) {
  const Member& callee = group.member(peer);
  const auto contact = words(callee.contact);
  const bool is_local = callee.host == group.member(group.rank()).host;
  PrivateFd socket(is_local ? connect_local(std::string(contact.at(1)), SOCK_STREAM | SOCK_NONBLOCK)
                            : connect_tcp(group, callee.address,
                                          static_cast<int>(parse_integer(contact.at(2)).value_or(0))));
  Hello hello{.from = group.rank(),
              .lane = static_cast<int32_t>(lane == Lane::sending ? Lane::receiving : lane)};
  contact[0].copy(hello.secret.data(), hello.secret.size());
  const bool connected = socket && send(socket.get(), &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello;
  if (connected && !is_local) return make_tcp_link(std::move(socket));
  if (connected) {
    const size_t piece = local_piece(group);
    const Fd out = make_ring(piece);
    const Fd in = make_ring(piece);
    if (send_descriptors(socket.get(), in.get(), out.get()))
      return make_memory_link(std::move(socket), out, in, piece);
  }
  const int error = errno;
  const std::string attempt = group.member(group.rank()).label + " cannot connect to " + callee.label +
                              (is_local ? "" : " at " + with_port(callee.address, std::string(contact[2]))) +
                              ": " + lower(error_text(error));
  const bool is_gone = error == ECONNREFUSED || error == EPIPE || error == ECONNRESET;
  group.fail(is_gone ? "the group lost its peer: " + attempt : attempt);
}

void Switchboard::answer_calls(const Membership& group) {
  std::erase_if(callers_, [&](Caller& caller) { return hear_out(caller, group); });
  for (const PrivateFd* listener : {&local_listener_, &tcp_listener_}) {
    for (size_t i = 0; *listener && i < kMostCallers; ++i) {
      Fd socket(accept4(listener->get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!socket && (errno == EMFILE || errno == ENFILE)) throw_errno("cannot accept a peer");
      if (!socket) break;
      Caller caller{PrivateFd(std::move(socket)), listener == &local_listener_};
      if ((caller.is_local && !peer_is_same_user(caller.socket.get())) || hear_out(caller, group)) continue;
      // A local caller is the user's own, and may only have been slow.
      const auto stranger = std::ranges::find(callers_, false, &Caller::is_local);
      if (callers_.size() >= kMostCallers && stranger != callers_.end()) callers_.erase(stranger);
      callers_.push_back(std::move(caller));
    }
  }
}

bool Switchboard::hear_out(Caller& caller, const Membership& group) {
  Hello& hello = caller.hello;
  if (caller.heard < sizeof hello) {
    const ssize_t count = recv(caller.socket.get(), reinterpret_cast<char*>(&hello) + caller.heard,
                               sizeof hello - caller.heard, 0);
    if (count <= 0) return count == 0 || errno != EAGAIN;
    caller.heard += static_cast<size_t>(count);
    if (caller.heard < sizeof hello) return false;
  }
  if (!is_same_secret({hello.secret.data(), hello.secret.size()}, secret_)) return true;
  std::unique_ptr<Link>& link = links_[{static_cast<Lane>(hello.lane), hello.from}];
  if (link) return true;
  errno = 0;
  if (!caller.is_local) {
    link = make_tcp_link(std::move(caller.socket));
  } else if (const auto rings = receive_descriptors(caller.socket.get())) {
    link = make_memory_link(std::move(caller.socket), rings->first, rings->second, local_piece(group));
  }
  return link || errno != EAGAIN;
}

void Switchboard::add_descriptors(std::vector<pollfd>& descriptors) {
  const std::scoped_lock lock(mutex_);
  for (const PrivateFd* listener : {&local_listener_, &tcp_listener_})
    descriptors.push_back({listener->get(), POLLIN, 0});
  for (const Caller& caller : callers_) descriptors.push_back({caller.socket.get(), POLLIN, 0});
}

}  // namespace tpurun::peers
