// A run's claim to its outputs on one host. It keeps a second run from writing the same files.
//
// It is a file beside the agent, which is locked while the agent lives. An attempt that ends in order removes
// it, so one that is left also tells a later attempt that this host was lost, and since when it had worked.
#pragma once

#include "base/file.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

struct ClaimState {
  int64_t since = 0;  ///< In nanoseconds, by the clock that stamps files.
  bool is_live = false;
};

class Claim {
 public:
  Claim() = default;
  /// It may wait a few seconds. A host that cannot write the file goes on without a claim.
  Claim(const std::string& agent_path, const Prepare& order, const std::string& home);

  const std::optional<Refused>& refusal() const { return refusal_; }
  std::optional<int64_t> lost_since() const { return lost_since_; }
  /// A detached run's outputs stay claimed for as long as its spool is there, which is until `attach`.
  void pass_to_spool(const std::string& spool) const;
  /// `is_settled` says that tpurun has heard of all that the run has written here.
  void release(bool is_settled);

 private:
  std::string path_;
  Fd lock_;
  std::optional<int64_t> lost_since_;
  std::optional<Refused> refusal_;
};

/// That run's claim on this host, if it has one.
std::optional<ClaimState> find_claim(const std::string& agent_path, const std::string& run_id);

}  // namespace tpurun::agent
