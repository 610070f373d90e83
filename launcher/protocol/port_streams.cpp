#include "launcher/protocol/port_streams.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>

#include "base/network.h"

namespace tpurun {
namespace {

/// So a slow reader holds up only its own connection.
constexpr size_t kWindow = size_t{256} << 10, kPiece = size_t{64} << 10;

Fd call_loopback(int port) {
  for (const char* address : {"127.0.0.1", "::1"}) {
    const std::optional<Endpoint> endpoint = Endpoint::parse(address, port);
    Fd line = endpoint ? begin_connect(*endpoint) : Fd();
    pollfd settled{line.get(), POLLOUT, 0};
    // One that is not settled at once has a listener, which is only busy.
    if (line && (poll(&settled, 1, 20) == 0 || socket_error(line.get()) == 0)) return line;
  }
  return {};
}

}  // namespace

PortStreams::PortStreams(std::function<void(const PortData&)> send)
    : send_(std::move(send)), events_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!events_) throw_errno("cannot watch connections");
}

void PortStreams::add(uint32_t id, Fd socket) {
  epoll_event wanted{EPOLLIN | EPOLLOUT | EPOLLET, {}};
  if (epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket.get(), &wanted) != 0)
    return send_({.id = id, .is_broken = true});
  streams_[id].socket = std::move(socket);
}

void PortStreams::open(Fd caller, int port) {
  send_({++last_id_, port});
  add(last_id_, std::move(caller));
}

void PortStreams::take(const PortData& data) {
  if (data.port != 0) return add(data.id, call_loopback(data.port));
  const auto found = streams_.find(data.id);
  if (found == streams_.end()) return;
  Stream& stream = found->second;
  stream.unwritten += data.bytes;
  stream.under_way -= std::min<size_t>(stream.under_way, data.written);
  stream.has_heard_all = stream.has_heard_all || data.is_last;
  if (!advance(data.id, stream) || data.is_broken) streams_.erase(found);
}

void PortStreams::pump() {
  std::array<epoll_event, 64> events{};
  while (epoll_wait(events_.get(), events.data(), events.size(), 0) == std::ssize(events)) continue;
  for (auto stream = streams_.begin(); stream != streams_.end();)
    stream = advance(stream->first, stream->second) ? std::next(stream) : streams_.erase(stream);
}

bool PortStreams::advance(uint32_t id, Stream& stream) {
  const int socket = stream.socket.get();
  bool is_broken = stream.unwritten.size() > 2 * kWindow;
  for (ssize_t count = 1; count > 0 && !stream.unwritten.empty();) {
    count = send(socket, stream.unwritten.data(), stream.unwritten.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    is_broken = is_broken || (count < 0 && errno != EAGAIN);
    if (count > 0) send_({.id = id, .written = static_cast<uint32_t>(count)});
    stream.unwritten.erase(0, static_cast<size_t>(std::max<ssize_t>(count, 0)));
  }
  const bool has_written_all = stream.has_heard_all && stream.unwritten.empty();
  if (has_written_all) shutdown(socket, SHUT_WR);
  while (!is_broken && !stream.has_read_all && stream.under_way < kWindow) {
    std::string bytes(kPiece, '\0');
    const ssize_t count = recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
    is_broken = count < 0 && errno != EAGAIN;
    if (count < 0) break;
    bytes.resize(static_cast<size_t>(count));
    stream.under_way += bytes.size();
    stream.has_read_all = count == 0;
    send_({.id = id, .bytes = std::move(bytes), .is_last = stream.has_read_all});
  }
  if (is_broken) send_({.id = id, .is_broken = true});
  return !is_broken && !(has_written_all && stream.has_read_all);
}

}  // namespace tpurun
