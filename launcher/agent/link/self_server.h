// Giving the agent's own program to hosts that lack it, so that it crosses tpurun's link only once.
//
// Those hosts have nothing but a shell, so the bytes go in the clear to whoever connects. They are no secret,
// and each host checks them against a hash that it has got from tpurun.
#pragma once

#include <list>

#include "base/poller.h"
#include "base/ports.h"

namespace tpurun::agent {

class SelfServer {
 public:
  /// Throws std::system_error.
  SelfServer();

  int port() const { return port_; }
  void watch(Poller& poller);

 private:
  struct Taker {
    Fd socket;
    off_t sent = 0;
  };

  PortClaims claims_;
  int port_;
  Fd listener_, program_;
  std::list<Taker> takers_;
};

}  // namespace tpurun::agent
