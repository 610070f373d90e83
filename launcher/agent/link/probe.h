// Finding out which of the chief's addresses another host can really reach.
//
// The chief greets whoever connects, and reads nothing. The greeting tells it from another machine
// that has the same private address, as every docker0 does.
#pragma once

#include "base/file.h"
#include "base/poller.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

class ProbeListener : Pinned {
 public:
  /// Throws std::system_error.
  ProbeListener(int port, std::string greeting);

  void watch(Poller& poller);
  /// Frees the port for rank 0.
  void close();

 private:
  Fd listener_;
  std::string greeting_;
  std::vector<Fd> callers_;
};

class Prober {
 public:
  /// With an empty greeting, any listener will do.
  explicit Prober(const Probe& probe);

  /// The result, once the best address has worked or the others have had their time.
  std::optional<Probed> watch(Poller& poller);

 private:
  struct Attempt {
    Route route;
    Fd socket;
    bool connected = false;
  };
  static void begin(Attempt& attempt, int port);
  void advance(Attempt& attempt);

  std::string greeting_;
  std::vector<Attempt> attempts_;
  Time deadline_;
  int second_port_;
};

}  // namespace tpurun::agent
