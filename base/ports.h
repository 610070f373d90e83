// Free TCP ports for the job.
//
// A worker binds its port seconds after it was picked. So ports come from below the range that the
// kernel hands out by itself, and a claim keeps other tpurun jobs off them until this one ends.
#pragma once

#include <vector>

#include "base/file.h"

namespace tpurun {

class PortClaims {
 public:
  /// Throws std::system_error when none can be found.
  int claim();

 private:
  std::vector<Fd> claims_;
};

/// A socket bound to `port` on every address; empty if the port is taken.
/// With `reuse`, connections of an earlier listener that linger do not count.
Fd bind_everywhere(int port, bool reuse = false);
/// A socket that listens there, and whose connections send without delay. Throws std::system_error.
Fd listen_everywhere(int port, bool reuse = false);

}  // namespace tpurun
