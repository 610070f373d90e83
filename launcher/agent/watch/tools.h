// The few tools that people run beside a training, and that never do any of its work.
#pragma once

#include <cstdint>

#include "base/text.h"

namespace tpurun::agent {

enum class Tool : uint8_t {
  none,
  server,
  finite_monitor,  ///< It has been told how often to report.
  monitor,         ///< It never ends by itself.
};

Tool recognise_tool(const Strings& arguments);

}  // namespace tpurun::agent
