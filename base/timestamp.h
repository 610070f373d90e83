#pragma once

#include <optional>
#include <string>

#include "base/time.h"

namespace tpurun {

/// The time since 1970 of an RFC 3339 date, such as 2026-01-05T10:00:00.123-08:00.
std::optional<Time> parse_timestamp(const std::string& text);

}  // namespace tpurun
