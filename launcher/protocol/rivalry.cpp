#include "launcher/protocol/rivalry.h"

#include "base/file.h"

namespace tpurun {
namespace {

constexpr const char* kSideBySide =
    "For runs side by side, put {run} into `workdir`, and give each output `to: results/{run}`";

}  // namespace

Strings claimed_patterns(const std::vector<DeclaredOutput>& outputs, const Checkpoints& checkpoints) {
  Strings patterns;
  for (const DeclaredOutput& output : outputs) patterns.push_back(output.pattern);
  if (!checkpoints.path.empty()) patterns.push_back(checkpoints.path);
  return patterns;
}

bool overlap(const std::string& a, const std::string& b) { return is_named_by(a, b) || is_named_by(b, a); }

Refused refusal_for_live_run(const std::string& run_id, const std::string& output) {
  return {Problem::output_conflict, "the live run " + run_id + " writes " + output + " too",
          "wait for it, or end it with `tpurun stop " + run_id + "`. " + kSideBySide};
}

Refused refusal_for_unfetched_run(const std::string& run_id, const std::string& output) {
  return {Problem::output_conflict,
          "the run " + run_id + " has written " + output + ", and nobody has fetched that",
          "`tpurun attach " + run_id + "` fetches it, and `tpurun rm --force " + run_id + "` gives it up. " +
              kSideBySide};
}

}  // namespace tpurun
