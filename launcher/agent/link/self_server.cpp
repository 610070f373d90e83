#include "launcher/agent/link/self_server.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

namespace tpurun::agent {
namespace {

constexpr size_t kMostTakers = 1024, kBytesInTurn = size_t{4} << 20;

}  // namespace

SelfServer::SelfServer()
    : port_(claims_.claim()),
      listener_(listen_everywhere(port_)),
      program_(open("/proc/self/exe", O_RDONLY | O_CLOEXEC)) {}

void SelfServer::watch(Poller& poller) {
  std::erase_if(takers_, [](const Taker& taker) { return !taker.socket; });
  while (takers_.size() > kMostTakers) takers_.pop_front();
  for (Taker& taker : takers_) {
    poller.on(taker.socket.get(), POLLOUT, [this, &taker] {
      const ssize_t count = sendfile(taker.socket.get(), program_.get(), &taker.sent, kBytesInTurn);
      if (count == 0 || (count < 0 && errno != EAGAIN)) taker.socket.reset();
    });
  }
  poller.on(listener_.get(), POLLIN, [this] {
    takers_.push_back({Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK))});
  });
}

}  // namespace tpurun::agent
