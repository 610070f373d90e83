// Other runs from this machine that write the same outputs.
//
// A host only knows of a run while its workers are there. But the run also owns its outputs while it fetches
// them, and between its attempts.
#pragma once

#include "launcher/supervisor/verdict.h"

namespace tpurun {

/// Why the run must not start, if an older one is such a rival.
std::optional<Finding> find_older_rival(const Plan& plan, const std::string& run_id);
/// Another run on the plan's hosts whose `hooks.after` waits for its outputs; empty if there is none. With
/// `counts_live`, so does one that has not ended.
std::string find_run_in_need(const Plan& plan, const std::string& run_id, bool counts_live);

}  // namespace tpurun
