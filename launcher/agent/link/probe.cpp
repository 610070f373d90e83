#include "launcher/agent/link/probe.h"

#include "base/network.h"
#include "base/ports.h"

namespace tpurun::agent {
namespace {

constexpr Duration kConnectTimeout = 2500ms;  // Enough for one lost SYN.
constexpr Duration kPatienceAfterSuccess = 200ms;

/// A reset leaves no TIME_WAIT, which would keep a program without SO_REUSEADDR off the port.
void reset_on_close(int socket) {
  const linger abort{1, 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &abort, sizeof abort);
}

}  // namespace

ProbeListener::ProbeListener(int port, std::string greeting)
    : listener_(listen_everywhere(port, true)), greeting_(std::move(greeting)) {}

void ProbeListener::watch(Poller& poller) {
  if (!listener_) return;
  std::erase_if(callers_, [](const Fd& caller) { return socket_error(caller.get()) != 0; });
  poller.on(listener_.get(), POLLIN, [this] {
    Fd caller(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!caller) return;
    reset_on_close(caller.get());
    send(caller.get(), greeting_.data(), greeting_.size(), MSG_NOSIGNAL);
    if (callers_.size() >= 256) callers_.erase(callers_.begin());
    callers_.push_back(std::move(caller));
  });
}

void ProbeListener::close() {
  listener_.reset();
  callers_.clear();
}

Prober::Prober(const Probe& probe)
    : greeting_(probe.greeting),
      deadline_(monotonic_now() + kConnectTimeout),
      second_port_(probe.second_port) {
  for (const std::string& address : probe.addresses)
    begin(attempts_.emplace_back(Attempt{{.to = address}}), probe.port);
}

void Prober::begin(Attempt& attempt, int port) {
  const auto endpoint = Endpoint::parse(attempt.route.to, port);
  attempt = {{.to = attempt.route.to}, endpoint ? begin_connect(*endpoint) : Fd()};
  attempt.route.error = attempt.socket ? "no answer" : lower(error_text(errno));
  if (attempt.socket) reset_on_close(attempt.socket.get());
}

std::optional<Probed> Prober::watch(Poller& poller) {
  const bool pending = any_of(attempts_, [](const Attempt& a) { return static_cast<bool>(a.socket); });
  if (!pending || attempts_.front().route.error.empty() || poller.due(deadline_)) {
    if (const int port = std::exchange(second_port_, 0); port != 0) {
      for (Attempt& attempt : attempts_)
        attempt.route.error.empty() ? begin(attempt, port) : attempt.socket.reset();
      deadline_ = poller.now() + kConnectTimeout;
      return watch(poller);
    }
    return Probed{mapped(attempts_, &Attempt::route)};
  }
  for (Attempt& attempt : attempts_) {
    if (!attempt.socket) continue;
    poller.on(attempt.socket.get(), attempt.connected ? POLLIN : POLLOUT,
              [this, &attempt] { advance(attempt); });
  }
  return std::nullopt;
}

void Prober::advance(Attempt& attempt) {
  const int error = socket_error(attempt.socket.get());
  if (error == 0 && !attempt.connected && !greeting_.empty()) {
    attempt.connected = true;
    return;
  }
  const Fd socket = std::move(attempt.socket);
  std::string heard(greeting_.size(), '\0');
  if (error != 0) {
    attempt.route.error = lower(error_text(error));
  } else if (!heard.empty() && (read(socket.get(), heard.data(), heard.size()) < 0 || heard != greeting_)) {
    attempt.route.error = "another machine answered";
  } else {
    attempt.route.error.clear();
    attempt.route.from = Endpoint::local_end_of(socket.get()).address();
    for (const auto& [interface, address] : interface_addresses()) {
      if (address == attempt.route.from) attempt.route.interface = interface;
    }
    deadline_ = std::min(deadline_, monotonic_now() + kPatienceAfterSuccess);
  }
}

}  // namespace tpurun::agent
