// From a name or an address to the TPUs that it stands for, in whatever state they are.
#pragma once

#include "resolver/tpu/api.h"
#include "resolver/tpu/node.h"
#include "resolver/tpu/wish.h"

namespace tpurun::google {

struct Whereabouts {
  std::string project;
  std::string zone;            ///< Empty for all of them.
  bool zone_is_guess = false;  ///< It is only this VM's own.

  std::string path() const { return "v2/projects/" + project + "/locations/" + (zone.empty() ? "-" : zone); }
};

struct Found {
  std::vector<TpuNode> nodes;
  std::string awaited;  ///< Why a queued resource has no TPUs yet.
  TpuName exact;        ///< Finds it again without a search.
};

// These throw TpuError and Interrupted.
Whereabouts whereabouts(Api& api, const TpuWish& wish, const TpuName& name);
Found search(Api& api, Whereabouts where, const TpuName& name);

}  // namespace tpurun::google
