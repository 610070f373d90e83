// A host's store of checkpoints, as the other hosts of a run reach it over their encrypted link.
#pragma once

#include "base/ports.h"
#include "launcher/checkpoint/store.h"
#include "launcher/peer/connection.h"

namespace tpurun::checkpoint {

/// It answers on a thread of its own, so that the agent's loop never waits for the disk.
class StoreServer {
 public:
  /// Throws std::system_error.
  StoreServer(std::string job_folder, const RunKey& key, const std::string& host);
  StoreServer(const StoreServer&) = delete;
  StoreServer& operator=(const StoreServer&) = delete;
  ~StoreServer() = default;

  int port() const { return port_; }

 private:
  PortClaims claims_;
  int port_ = claims_.claim();
  Fd lifeline_;  ///< The thread ends when this is closed.
};

/// A connection to another host's server. After one failure to get through, every call fails.
class StoreClient {
 public:
  /// `network` is this host's. A call is given up after `timeout`.
  StoreClient(StoreAddress server, RunKey key, std::string network, Duration timeout, Progress progress)
      : server_(std::move(server)),
        key_(std::move(key)),
        network_(std::move(network)),
        timeout_(timeout),
        progress_(std::move(progress)) {}

  Response ask(const Request& request);
  Call call() {
    return [this](const Request& request) { return ask(request); };
  }

 private:
  void connect();

  StoreAddress server_;
  RunKey key_;
  std::string network_;
  Duration timeout_;
  Progress progress_;
  peer::ConnectionPtr connection_;
  bool has_dialled_ = false;
};

/// Makes this thread yield the processor to the job.
void work_in_background();

}  // namespace tpurun::checkpoint
