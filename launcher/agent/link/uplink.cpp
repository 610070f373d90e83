#include "launcher/agent/link/uplink.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "base/local_socket.h"
#include "launcher/protocol/codec.h"
#include "launcher/protocol/markers.h"

namespace tpurun::agent {
namespace {

/// Output may only fill this much of the frames that are not yet acknowledged, counted uncompressed, so that
/// no exit or heartbeat waits behind a flood.
constexpr size_t kOutputWindow = size_t{512} * 1024;

std::string socket_name(const std::string& name) { return "tpurun/link/" + name; }

}  // namespace

void print_marker(int fd, std::string_view words) {
  write_all(fd, std::string("\n").append(marker::kPrefix).append(words).append("\n"));
}

Uplink::Uplink(LinkSettings settings, std::function<void(Order)> on_order,
               std::function<void(const Report&)> on_report)
    : settings_(std::move(settings)),
      on_order_(std::move(on_order)),
      on_report_(std::move(on_report)),
      listener_(bind_local(socket_name(settings_.name), SOCK_STREAM | SOCK_NONBLOCK)) {
  if (!listener_ || listen(listener_.get(), 8) != 0) throw_errno("cannot listen for redials");
}

void Uplink::attach(Fd in, Fd out, Fd relay) {
  in_ = std::move(in);
  out_ = std::move(out);
  dismiss_relay();
  relay_ = std::move(relay);
  print_marker(out_.get(), marker::kReady);
  set_nonblocking(in_.get());
  set_nonblocking(out_.get());
  channel_.restart();
  may_go_on_ = true;
  lease_end_ = monotonic_now() + std::max<Duration>(leases().silence(), 1s);
}

bool Uplink::await_link(Duration timeout) {
  lease_end_ = monotonic_now() + timeout;
  while (!attached() && !expired_) {
    Poller poller;
    watch(poller);
    poller.wait();
  }
  return attached();
}

/// A relay that gets no byte before the end knows that the agent has gone.
void Uplink::dismiss_relay() {
  if (relay_) write_all(relay_.get(), "+");
  relay_.reset();
}

void Uplink::detach() {
  // A connection that closes after a long silence is only the end of that silence.
  if (attached()) may_go_on_ = hands_over_ || monotonic_now() - last_heard_ > leases().host_timeout / 2;
  in_.reset();
  out_.reset();
  dismiss_relay();
  lease_end_ = std::min(lease_end_, monotonic_now() + settings_.redial_lease);
}

void Uplink::post(const Report& report) {
  on_report_(report);
  if (!expired_) channel_.post(encode(report));
}

void Uplink::hand_over() {
  channel_.post(encode(Gone{}));
  hands_over_ = true;
}

std::vector<Report> Uplink::take_unacknowledged() {
  return mapped(std::exchange(channel_, {}).kept_messages(), decode_report);
}

bool Uplink::has_room() const { return expired_ || channel_.kept_bytes() < kOutputWindow; }

void Uplink::watch(Poller& poller) {
  if (expired_) return;
  if (channel_.bytes_to_acknowledge() > kOutputWindow) channel_.beat();
  if (attached() && poller.due(next_beat_)) {
    if (flushed()) channel_.beat();
    next_beat_ = poller.now() + leases().heartbeat;
    poller.due(next_beat_);
  }
  flush();
  if (poller.due(lease_end_)) receive();  // It may be the agent that was held up.
  if (poller.due(lease_end_) || (hands_over_ && (flushed() || !attached()))) {
    expired_ = true;
    detach();
    listener_.reset();
    return;
  }
  if (attached()) poller.on(in_.get(), POLLIN, [this] { receive(); });
  if (attached() && !flushed()) poller.on(out_.get(), POLLOUT, [this] { flush(); });
  if (new_relay_) {
    poller.on(new_relay_.get(), POLLIN, [this] {
      Fd relay = std::move(new_relay_);
      if (auto link = receive_descriptors(relay.get())) {
        attach(std::move(link->first), std::move(link->second), std::move(relay));
      }
    });
  }
  poller.on(listener_.get(), POLLIN, [this] { accept_relay(); });
}

void Uplink::accept_relay() {
  if (Fd relay = accept_local(listener_.get(), SOCK_NONBLOCK)) new_relay_ = std::move(relay);
}

void Uplink::receive() {
  if (!attached()) return;
  std::array<char, 65536> buffer;
  const ssize_t count = read(in_.get(), buffer.data(), buffer.size());
  if (count <= 0) {
    if (count == 0 || errno != EAGAIN) detach();
    return;
  }
  last_heard_ = monotonic_now();
  lease_end_ = last_heard_ + leases().silence();
  // Answering tpurun's heartbeat with one's own lets it hear all hosts at one waking.
  if (next_beat_ - last_heard_ < leases().heartbeat / 2) next_beat_ = last_heard_;
  channel_.feed({buffer.data(), static_cast<size_t>(count)});
  try {
    while (const auto message = channel_.next()) {
      moved_at_ = last_heard_;
      on_order_(decode_order(*message));
    }
    if (channel_.is_midway()) moved_at_ = last_heard_;
  } catch (const ProtocolError&) {
    detach();
  }
}

void Uplink::flush() {
  while (attached() && !flushed()) {
    const std::string_view bytes = channel_.unsent();
    const ssize_t count = write(out_.get(), bytes.data(), bytes.size());
    if (count < 0) {
      // With a wide pipe, sshd has work while the agent reads a file.
      errno == EAGAIN ? void(fcntl(out_.get(), F_SETPIPE_SZ, kOutputWindow)) : detach();
      return;
    }
    channel_.mark_sent(static_cast<size_t>(count));
  }
}

Fd relay_to_agent(const std::string& name, Duration timeout) {
  Fd agent = connect_local(socket_name(name), SOCK_STREAM);
  for (const Time give_up = monotonic_now() + timeout; !agent && monotonic_now() < give_up;
       poll(nullptr, 0, 2))
    agent = connect_local(socket_name(name), SOCK_STREAM);
  const bool handed =
      agent && peer_is_same_user(agent.get()) && send_descriptors(agent.get(), STDIN_FILENO, STDOUT_FILENO);
  return handed ? std::move(agent) : Fd();
}

bool await_end_of_link(const Fd& relay) { return read_all(relay.get(), 0).has_value(); }

}  // namespace tpurun::agent
