// Two runs that would write the same outputs. Both tpurun and its agents look out for that.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun {

/// What no other run may write meanwhile.
Strings claimed_patterns(const std::vector<DeclaredOutput>& outputs, const Checkpoints& checkpoints);

/// Whether two patterns of outputs name the same file, as far as the patterns alone show.
bool overlap(const std::string& a, const std::string& b);
Refused refusal_for_live_run(const std::string& run_id, const std::string& output);
Refused refusal_for_unfetched_run(const std::string& run_id, const std::string& output);

}  // namespace tpurun
