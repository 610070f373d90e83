// The two servers of an agent that know no key, since they carry no secret.
#pragma once

#include <list>

#include "base/poller.h"
#include "base/ports.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

class PlainServer {
 public:
  enum class Job : uint8_t {
    /// Gives the agent's own program to hosts that lack it, so that it crosses tpurun's link only once. Those
    /// have nothing but a shell, and check it against a hash that they have got from tpurun.
    give_agent,
    /// For `tpurun check --network`: drops whatever it is sent, and answers a read of one byte with one.
    be_sink,
  };

  /// With the port 0 it picks one. Throws std::system_error.
  explicit PlainServer(Job job, int port = 0);

  int port() const { return port_; }
  void watch(Poller& poller);

 private:
  struct Caller {
    Fd socket;
    off_t sent = 0;
  };
  void serve(Caller& caller) const;

  PortClaims claims_;
  int port_;
  Fd listener_ = listen_everywhere(port_), program_;
  std::list<Caller> callers_;
};

/// To another host's sink. It blocks for a few seconds at most.
LinkMeasured measure_link(const Strings& addresses, int port);

}  // namespace tpurun::agent
