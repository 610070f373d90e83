// Everything that can be found out about a plan's hosts without running the job.
#pragma once

#include "launcher/diagnosis/fitness.h"
#include "launcher/session/hosts/fleet.h"

namespace tpurun {

struct HostInspection {
  bool reached = false;
  std::optional<Prepared> prepared;
  std::optional<Surveyed> survey;
  Duration skew{};  ///< The least that its clock is ahead by; below zero if it is behind.
  int peers_tried = 0, peers_reached = 0;
};

struct Inspection {
  std::vector<HostInspection> hosts;
  HostProblems problems;
  std::vector<HostSpeed> speeds;  ///< Empty unless the links were measured.
};

/// Blocks. Throws Interrupted.
Inspection inspect(const Plan& plan, Fleet& fleet, bool measures_links);

}  // namespace tpurun
