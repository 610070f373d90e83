// Rings when any process opens an accelerator, so that a worker that holds one only briefly is still seen.
#pragma once

#include "base/file.h"
#include "base/poller.h"

namespace tpurun::agent {

class DeviceAlarm {
 public:
  /// Never rings on a host without accelerators.
  void arm();
  /// Whether it is time to look.
  bool rings(Poller& poller);

 private:
  Fd opens_;
  int rings_left_ = 0;
  Time next_ring_{};
};

}  // namespace tpurun::agent
