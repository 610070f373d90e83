#pragma once

#include <cstddef>
#include <functional>

namespace tpurun {

/// Calls `work` with each index below `count`, on at most `width` threads. Once a call throws, no further one
/// is begun, and this throws too.
void for_each_at_once(size_t count, size_t width, const std::function<void(size_t)>& work);

}  // namespace tpurun
