// A slice may be the TPU API's or Compute Engine's, and its name does not tell which.
#pragma once

#include "resolver/tpu/error.h"
#include "resolver/tpu/search.h"

namespace tpurun::google {

/// Throws TpuError and Interrupted.
Found search_both_apis(Api& api, const Whereabouts& where, const TpuName& name);
/// For several things of one name.
TpuError ambiguity(const std::string& name, const Strings& paths, const char* key);

}  // namespace tpurun::google
