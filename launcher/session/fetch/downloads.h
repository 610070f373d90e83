// Copying files from the hosts into drafts on this machine.
#pragma once

#include <functional>

#include "launcher/session/hosts/fleet.h"
#include "launcher/supervisor/events.h"

namespace tpurun {

struct Download {
  std::string host;
  WrittenFile file;
  std::string draft;             ///< What it holds already is not copied again.
  bool may_change = false;       ///< The job is writing it, so whatever is there will do.
  std::optional<uint64_t> hash;  ///< Of a copy in a store, which has a date of its own.

  int64_t bytes = 0;
  bool is_complete = false;
  std::string error;     ///< Why it is not.
  bool is_cut = false;   ///< Only the connection is at fault, so the draft is worth keeping.
  bool is_gone = false;  ///< The host no longer has it.
};

/// From all hosts at once. A host that drops out is called again for `timeouts.host`. Blocks; throws
/// Interrupted.
void download_all(const Plan& plan, Fleet& fleet, const std::vector<Download*>& downloads, const Say& say);

}  // namespace tpurun
