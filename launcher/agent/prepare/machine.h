// What a host has to offer a job.
#pragma once

#include "launcher/agent/prepare/environment.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

// What this host has: processors, accelerators and addresses.

/// It tells apart the files of hosts that share a home.
std::string host_name();
/// Fills in the counts of processors and chips, `network`, and `addresses` with the most promising first.
Prepared survey_machine(const Environment& environment);
/// Where other hosts can call this one on that port.
PeerAddress own_address(int port);

// The slow part of taking stock of a host: its GPUs, its metadata, and waiting until its devices are free.

struct DeviceStock {
  int gpus = 0;
  Metadata metadata;
};

bool has_devices_to_look_at(const Prepare& order);
/// It may block for a minute.
DeviceStock look_at_devices(const Prepare& order, const Environment& environment);

// Which folder of a host a job works in.

/// The default folder belongs to the first project that uses it, and any other project of that name gets one
/// with a suffix. If the folder is one that tpurun makes, it exists afterwards, disk permitting.
std::string find_work_folder(const Workdir& workdir, const std::string& home);

}  // namespace tpurun::agent
