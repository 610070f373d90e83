#include "launcher/agent/link/plain_server.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <span>

#include "base/network.h"

namespace tpurun::agent {
namespace {

using Clock = std::chrono::steady_clock;
constexpr size_t kPiece = size_t{1} << 20, kMostCallers = 1024;
constexpr int kRoundTrips = 9, kPatienceMs = 2000;
/// TCP needs a moment to come up to speed.
constexpr Duration kWarmUp = 200ms, kMeasured = 600ms;

bool await(const Fd& line, short event, int milliseconds = kPatienceMs) {
  pollfd wanted{line.get(), event, 0};
  return poll(&wanted, 1, milliseconds) > 0 && (wanted.revents & POLLERR) == 0;
}

int64_t microseconds_since(Clock::time_point then) {
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - then).count();
}

/// Gives how many more bytes the other side has acknowledged.
int64_t flood(const Fd& line, Duration length) {
  const auto unacknowledged = [&] {
    int bytes = 0;
    ioctl(line.get(), SIOCOUTQ, &bytes);
    return bytes;
  };
  std::string bytes(kPiece, '\0');
  int64_t sent = unacknowledged();
  for (const Time end = monotonic_now() + length; monotonic_now() < end;) {
    if (await(line, POLLOUT, 10))
      sent += std::max<ssize_t>(send(line.get(), bytes.data(), kPiece, MSG_NOSIGNAL | MSG_DONTWAIT), 0);
  }
  return sent - unacknowledged();
}

}  // namespace

PlainServer::PlainServer(Job job, int port)
    : port_(port != 0 ? port : claims_.claim()),
      program_(job == Job::give_agent ? open_to_read("/proc/self/exe") : Fd()) {}

void PlainServer::serve(Caller& caller) const {
  const int socket = caller.socket.get();
  const ssize_t count = program_ ? sendfile(socket, program_.get(), &caller.sent, 4 * kPiece)
                                 : recv(socket, nullptr, 16 * kPiece, MSG_TRUNC);
  if (count == 1 && !program_) send(socket, "", 1, MSG_NOSIGNAL);
  if (count == 0 || (count < 0 && errno != EAGAIN)) caller.socket.reset();
}

void PlainServer::watch(Poller& poller) {
  std::erase_if(callers_, [](const Caller& caller) { return !caller.socket; });
  while (callers_.size() > kMostCallers) callers_.pop_front();
  for (Caller& caller : callers_)
    poller.on(caller.socket.get(), program_ ? POLLOUT : POLLIN, [this, &caller] { serve(caller); });
  poller.on(listener_.get(), POLLIN, [this] {
    callers_.push_back({Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK))});
  });
}

LinkMeasured measure_link(const Strings& addresses, int port) {
  constexpr size_t kMostTried = 4;
  for (const std::string& address : std::span(addresses).first(std::min(addresses.size(), kMostTried))) {
    const std::optional<Endpoint> endpoint = Endpoint::parse(address, port);
    const Fd line = endpoint ? begin_connect(*endpoint) : Fd();
    if (!line || !await(line, POLLOUT)) continue;
    std::vector<int64_t> trips;
    for (char byte = 0; trips.size() < kRoundTrips;) {
      const Clock::time_point sent = Clock::now();
      if (send(line.get(), &byte, 1, MSG_NOSIGNAL) != 1 || !await(line, POLLIN) ||
          recv(line.get(), &byte, 1, 0) != 1)
        return {address + " does not answer"};
      trips.push_back(microseconds_since(sent));
    }
    std::ranges::sort(trips);
    flood(line, kWarmUp);
    const Clock::time_point began = Clock::now();
    const int64_t bytes = flood(line, kMeasured);
    // What is still queued must not slow the next measurement.
    const linger abruptly{1, 0};
    setsockopt(line.get(), SOL_SOCKET, SO_LINGER, &abruptly, sizeof abruptly);
    return {"", bytes * 1'000'000 / microseconds_since(began), trips[kRoundTrips / 2]};
  }
  return {"no address of it answers"};
}

}  // namespace tpurun::agent
