// All that an algorithm knows of how bytes travel.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/collectives/call.h"

namespace tpurun::collectives {

struct Outgoing {
  int to = 0;
  const std::byte* data = nullptr;
  size_t bytes = 0;
};

struct Incoming {
  int from = 0;
  std::byte* data =
      nullptr;  ///< If it is null, the fabric points it at a copy that lasts until the next round.
  size_t bytes = 0;
};

class Fabric {
 public:
  Fabric() = default;
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  virtual ~Fabric() = default;

  /// Makes all these transfers side by side, at most one each way with each peer. A send may have to wait for
  /// the round in which its peer receives it.
  virtual void round(const Call& call, std::span<const Outgoing> sends, std::span<Incoming> receives) = 0;
};

}  // namespace tpurun::collectives
