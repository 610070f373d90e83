#include "launcher/detached/peer_link.h"

namespace tpurun::detached {
namespace {

constexpr size_t kRecordBytes = size_t{256} << 10;

}  // namespace

void PeerLink::attach(peer::ConnectionPtr connection, OnMessage on_message) {
  detach();
  connection_ = std::move(connection);
  channel_.restart();
  lease.hear(monotonic_now());
  next_beat_ = {};
  connection_->on_message = [this, on_message = std::move(on_message)](std::string_view frames) {
    lease.hear(monotonic_now());
    channel_.feed(frames);
    while (const auto message = channel_.next()) on_message(*message);
  };
}

void PeerLink::detach() {
  if (connection_) connection_->close();
}

void PeerLink::hang_up_if_silent(Poller& poller) {
  if (!attached() || !poller.due(lease.hang_up_at())) return;
  // It may be this end that was held up.
  connection_->receive();
  if (attached() && poller.now() >= lease.hang_up_at()) connection_->abort();
}

void PeerLink::watch(Poller& poller, Duration heartbeat) {
  if (!attached()) return;
  if (poller.due(next_beat_)) {
    channel_.beat();
    poller.due(next_beat_ = poller.now() + heartbeat);
  }
  while (!channel_.unsent().empty()) {
    const std::string_view frames = channel_.unsent().substr(0, kRecordBytes);
    connection_->post(frames);
    channel_.mark_sent(frames.size());
  }
  connection_->watch(poller);
}

}  // namespace tpurun::detached
