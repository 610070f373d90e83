#pragma once

#include <cstdint>

namespace tpurun {

/// A link leaves `dialing` within `timeouts.connect`, and `quiet` within the silence lease.
enum class LinkState : uint8_t {
  dialing,
  up,
  quiet,   ///< Silent or closed, and being redialled. What is known of the host may be stale.
  failed,  ///< It never came up.
  lost,
  closed,  ///< The agent has exited in order.
};

inline bool is_over(LinkState state) { return state >= LinkState::failed; }

}  // namespace tpurun
