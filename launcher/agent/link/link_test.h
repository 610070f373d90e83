// Measuring the link between two hosts, for `tpurun check --network`.
#pragma once

#include <list>

#include "base/file.h"
#include "base/poller.h"
#include "base/ports.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// It drops whatever it is sent, and answers each read with one byte.
class LinkSink {
 public:
  /// Throws std::system_error.
  LinkSink() : port_(claims_.claim()), listener_(listen_everywhere(port_)) {}
  int port() const { return port_; }
  void watch(Poller& poller);

 private:
  PortClaims claims_;
  int port_;
  Fd listener_;
  std::list<Fd> callers_;
};

/// To another host's sink. It blocks for a few seconds at most.
LinkMeasured measure_link(const Strings& addresses, int port);

}  // namespace tpurun::agent
