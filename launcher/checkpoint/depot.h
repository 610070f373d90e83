// A host's store of checkpoints, as the other hosts of a run reach it over their encrypted link.
#pragma once

#include "base/ports.h"
#include "launcher/checkpoint/store.h"
#include "launcher/peer/connection.h"

namespace tpurun::checkpoint {

/// It answers on a thread of its own, so that the agent's loop never waits for the disk.
class DepotServer {
 public:
  /// Throws std::system_error.
  DepotServer(std::string job_folder, const RunKey& key, const std::string& host);
  DepotServer(const DepotServer&) = delete;
  DepotServer& operator=(const DepotServer&) = delete;
  ~DepotServer() = default;

  int port() const { return port_; }

 private:
  PortClaims claims_;
  int port_ = claims_.claim();
  Fd lifeline_;  ///< The thread ends when this is closed.
};

/// A connection to another host's depot. After one failure to get through, every call fails.
class DepotLine {
 public:
  /// `network` is this host's. A call is given up after `patience`.
  DepotLine(Depot depot, RunKey key, std::string network, Duration patience, Progress progress)
      : depot_(std::move(depot)),
        key_(std::move(key)),
        network_(std::move(network)),
        patience_(patience),
        progress_(std::move(progress)) {}

  Response ask(const Request& request);
  Call call() {
    return [this](const Request& request) { return ask(request); };
  }

 private:
  void connect();

  Depot depot_;
  RunKey key_;
  std::string network_;
  Duration patience_;
  Progress progress_;
  peer::ConnectionPtr connection_;
  bool has_dialled_ = false;
};

/// Makes this thread yield the processor to the job.
void work_in_background();

}  // namespace tpurun::checkpoint
