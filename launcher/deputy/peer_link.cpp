#include "launcher/deputy/peer_link.h"

#include <sys/socket.h>

#include <array>

#include "launcher/protocol/codec.h"

namespace tpurun::deputy {

void PeerLink::attach(Fd socket) {
  socket_ = std::move(socket);
  channel_.restart();
  next_beat_ = {};
}

void PeerLink::watch(Poller& poller, Duration heartbeat, const OnMessage& on_message) {
  if (!socket_) return;
  if (poller.due(next_beat_)) {
    channel_.beat();
    poller.due(next_beat_ = poller.now() + heartbeat);
  }
  const std::string_view bytes = channel_.unsent();
  const ssize_t count = bytes.empty() ? 0 : send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  channel_.mark_sent(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  poller.on(socket_.get(), channel_.unsent().empty() ? POLLIN : POLLIN | POLLOUT,
            [this, on_message] { receive(on_message); });
}

void PeerLink::receive(const OnMessage& on_message) {
  if (!socket_) return;
  std::array<char, 65536> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (count <= 0) return count == 0 || errno != EAGAIN ? detach() : void();
  last_heard_ = monotonic_now();
  channel_.feed({buffer.data(), static_cast<size_t>(count)});
  try {
    while (const auto message = channel_.next()) on_message(*message);
  } catch (const ProtocolError&) {
    detach();
  }
}

}  // namespace tpurun::deputy
