// This machine's credentials, for its own use of buckets and for the hosts that have none. They are only ever
// in memory.
#pragma once

#include <memory>

#include "launcher/bucket/access.h"
#include "launcher/transport/bootstrap.h"

namespace tpurun {

class Lender : Pinned {
 public:
  /// It renews nothing.
  Lender();
  /// For as long as it lives, it renews the keys that run out, on a thread of its own.
  Lender(std::string run_id, AgentImages agents);
  ~Lender();
  /// Ends the renewals.
  void close();

  /// Gives the keys for those hosts of the plan. Blocks; throws Interrupted.
  Strings lend(const std::string& scheme, const Plan& plan, const std::vector<Host>& borrowers);
  /// Each as "SCHEME HOST".
  Strings loans() const;
  /// Takes up those of the run's last owner, and renews them now.
  void adopt(const Plan& plan, const Strings& loans);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

/// For this machine itself. Blocks; throws bucket::Error and Interrupted, and so does every call of the
/// result.
bucket::Bucket open_bucket(const std::string& url, bool writes, Duration patience);

}  // namespace tpurun
