// Other runs from this machine that write the same outputs, or use the same hosts.
//
// A host only knows of a run while its workers are there. But the run also owns its outputs while it fetches
// them, and between its attempts.
#pragma once

#include "launcher/record/journal.h"
#include "launcher/run/steps.h"

namespace tpurun {

/// Why the run must not start, if an older one is such a rival.
std::optional<Finding> find_older_rival(const Plan& plan, const std::string& run_id);
run::HostsChecked check_hosts(const Journal& own, const run::CheckHosts& wish);
/// For a run that is being removed. The earlier runs that owe a hook must still know that it has used their
/// hosts.
void note_as_later_run(const Journal& removed, const Strings& unsettled_runs);

}  // namespace tpurun
