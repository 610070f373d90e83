// The orders that get a plan's hosts ready.
#pragma once

#include "base/bucket_url.h"
#include "launcher/protocol/reports.h"

namespace tpurun {

Prepare preparation_for(const Plan& plan, size_t host, const std::string& run_id);
/// It changes nothing on the host, and also asks for the versions of `more_packages`.
Prepare look_only_preparation(const Plan& plan, size_t host, const Strings& more_packages = {});
/// The order that tries every address of a host that expects probes.
Probe probe_of(const Prepared& listener);

/// The prefixes that the plan names, each once.
Strings buckets_of(const Plan& plan, bool only_written = false);
/// How long a bucket may be out of reach before a transfer fails.
inline Duration bucket_patience(const Plan& plan) {
  return std::max(plan.timeouts.host, plan.timeouts.connect);
}
/// For UploadFiles.
int64_t keeps_objects_since(const Plan& plan, bool has_failed);
/// Adds those of the earlier attempts' files that the order's host may have.
void add_unfetched(Prepare& order, const HostFiles& unfetched);

// Two runs that would write the same outputs. Both tpurun and its agents look out for that.

/// What no other run may write meanwhile.
Strings claimed_patterns(const std::vector<DeclaredOutput>& outputs, const Checkpoints& checkpoints);

/// Whether two patterns of outputs name the same file, as far as the patterns alone show.
bool overlap(const std::string& a, const std::string& b);
Refused refusal_for_live_run(const std::string& run_id, const std::string& output);
Refused refusal_for_unfetched_run(const std::string& run_id, const std::string& output);

}  // namespace tpurun
