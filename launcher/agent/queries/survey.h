// What on this host could stand in a job's way, and clearing away the part that is the user's own.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

DeviceUse find_device_use();
/// `folder` is the work folder.
Surveyed survey_host(const std::string& folder);
void clear_away(const Clear& order);

}  // namespace tpurun::agent
