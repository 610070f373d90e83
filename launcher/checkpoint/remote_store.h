// A host's stores, as the other hosts of a run reach it over their encrypted link.
#pragma once

#include "base/ports.h"
#include "launcher/checkpoint/store.h"
#include "launcher/peer/connection.h"

namespace tpurun::checkpoint {

/// The folders that a host serves.
struct Served {
  std::string checkpoints;  ///< The job's, if it has one.
  std::string spools;       ///< The callers' copies go there.
  std::string compile_caches;
  std::string data;
};

/// It answers on a thread of its own, so that the agent's loop never waits for the disk.
class StoreServer {
 public:
  /// With the port 0 it picks one. Throws std::system_error.
  StoreServer(Served served, const RunKey& key, const std::string& host, int port = 0);

  int port() const { return port_; }

 private:
  PortClaims claims_;
  int port_;
  Fd lifeline_;  ///< The thread ends when this is closed.
};

/// What a caller asks for to get the cache of data.
inline constexpr const char* kDataName = "data";

/// The name of a folder beside the spools that holds copies of another host's files ends with this.
inline constexpr const char* kCopySuffix = ".copy";

/// Calls another host's store of checkpoints, or else its copies or compile cache of that `name`. `network`
/// is this host's. A request is given up after `timeout`, and then all later ones fail.
Call call_store(const StoreAddress& address, const RunKey& key, const std::string& network, Duration timeout,
                Progress progress, const std::string& name = {});

/// Makes this thread yield the processor to the job.
void work_in_background();

}  // namespace tpurun::checkpoint
