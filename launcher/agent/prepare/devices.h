// The slow part of taking stock of a host: its GPUs, its metadata, and waiting until its devices are free.
#pragma once

#include "launcher/agent/prepare/environment.h"
#include "launcher/protocol/orders.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

struct DeviceStock {
  int gpus = 0;
  Metadata metadata;
};

bool has_devices_to_look_at(const Prepare& order);
/// It may block for a minute.
DeviceStock look_at_devices(const Prepare& order, const Environment& environment);

}  // namespace tpurun::agent
