#include "launcher/peer/connection.h"

#include <sys/socket.h>

#include <array>

#include "base/network.h"
#include "base/ports.h"
#include "launcher/protocol/codec.h"

namespace tpurun::peer {
namespace {

constexpr size_t kMostCallers = 1024;

}  // namespace

void Connection::watch(Poller& poller, bool has_more) {
  if (!socket_) return;
  // While the connection is still being made, this fails with EAGAIN. Any other error shows in `receive`.
  const std::string_view bytes = cipher_.unsent();
  const ssize_t count = bytes.empty() ? 0 : send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  was_refused_ = was_refused_ || (count < 0 && errno == ECONNREFUSED);
  cipher_.mark_sent(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  poller.on(socket_.get(), has_more || unsent_bytes() > 0 ? POLLIN | POLLOUT : POLLIN,
            [self = shared_from_this()] { self->receive(); });
}

void Connection::abort() {
  const linger at_once{1, 0};
  setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  close();
}

void Connection::receive() {
  if (!socket_) return;
  std::array<char, 262144> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  was_refused_ = was_refused_ || (count < 0 && errno == ECONNREFUSED);
  if (count <= 0) return count == 0 || errno != EAGAIN ? close() : void();
  heard_at_ = monotonic_now();
  cipher_.feed({buffer.data(), static_cast<size_t>(count)});
  try {
    while (const auto message = socket_ ? cipher_.next() : std::nullopt) {
      const auto handler = on_message;
      handler(*message);
    }
  } catch (const ProtocolError&) {
    close();
  }
}

Dial::Dial(const Strings& addresses, int port, const std::string& key, std::string hello, OnMessage on_answer)
    : hello_(std::move(hello)), on_answer_(std::move(on_answer)), may_listen_(addresses.empty()) {
  for (const std::string& address : addresses) {
    const std::optional<Endpoint> endpoint = Endpoint::parse(address, port);
    calls_.push_back(
        std::make_shared<Connection>(endpoint ? begin_connect(*endpoint) : Fd(), Side::caller, key));
  }
}

void Dial::keep_only(const ConnectionPtr& kept) {
  for (const ConnectionPtr& connection : calls_) {
    if (connection != kept) connection->abort();
  }
}

bool Dial::watch(Poller& poller) {
  if (const auto first = std::ranges::find_if(calls_, &Connection::is_trusted);
      first != calls_.end() && !picked_up_at_) {
    picked_up_at_ = poller.now();
    may_listen_ = true;
    keep_only(*first);
    if (!hello_.empty()) (*first)->post(hello_);
    (*first)->on_message = [this, connection = first->get()](std::string_view answer) {
      const ConnectionPtr answered = connection->shared_from_this();
      answered->on_message = [](std::string_view) {};
      calls_.clear();
      on_answer_(answered, answer);
    };
  }
  std::erase_if(calls_, [this](const ConnectionPtr& connection) {
    may_listen_ = may_listen_ || (!connection->is_open() && !connection->was_refused());
    return !connection->is_open();
  });
  for (const ConnectionPtr& connection : calls_) connection->watch(poller);
  return !calls_.empty();
}

Listener::Listener(int port, std::string key, OnMessage on_caller)
    : socket_(listen_everywhere(port, true)), key_(std::move(key)), on_caller_(std::move(on_caller)) {}

void Listener::watch(Poller& poller) {
  std::erase_if(callers_, [](const ConnectionPtr& caller) { return !caller->is_open(); });
  while (callers_.size() > kMostCallers) callers_.pop_front();
  for (const ConnectionPtr& caller : callers_) caller->watch(poller);
  poller.on(socket_.get(), POLLIN, [this] { accept(); });
}

void Listener::accept() {
  Fd socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) return;
  const auto place =
      callers_.insert(callers_.end(), std::make_shared<Connection>(std::move(socket), Side::listener, key_));
  (*place)->on_message = [this, place](std::string_view message) {
    const ConnectionPtr caller = std::move(*place);
    callers_.erase(place);
    caller->on_message = [](std::string_view) {};
    on_caller_(caller, message);
  };
}

}  // namespace tpurun::peer
