// What this machine knows of the clouds' buckets, from where their own tools find it.
#pragma once

#include "base/text.h"
#include "base/time.h"
#include "resolver/plan/plan.h"

namespace tpurun {

/// Endpoints and regions, which are no secrets. A host's own settings win.
Variables find_bucket_settings();
/// The file of certificates that this machine trusts; empty if it has none.
std::string find_authorities();

struct Keys {
  Strings variables;       ///< Each as NAME=VALUE. None if there are no credentials.
  Duration life = kNever;  ///< After so long they should be found again.
};

/// `scheme` is "s3" or "gs". Blocks; throws Interrupted.
Keys find_keys(const std::string& scheme, Duration patience);

/// Behind `--via`, this and the scheme name a variable with the caller's keys, for where there are none.
inline constexpr const char* kViaKeysVariable = "TPURUN_VIA_KEYS_";

}  // namespace tpurun
