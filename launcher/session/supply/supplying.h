// What the hosts need before an attempt beyond the code: their way into the buckets, and the data.
#pragma once

#include "launcher/session/supply/couriers.h"

namespace tpurun {

/// Fills in the versions of the plan's data. `earlier` has those of the attempt before. A host that cannot be
/// reached is left to the attempt. Gives what keeps the job from starting. Blocks; throws Interrupted and
/// std::system_error.
std::optional<Finding> supply_hosts(Couriers& couriers, Plan& plan, const std::vector<DataSet>& earlier,
                                    const Say& say);

/// For `tpurun check`: the same trials, but no data is copied.
std::vector<Finding> try_buckets(Couriers& couriers);

}  // namespace tpurun
