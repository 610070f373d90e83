// Python's version numbers, and the conditions on them that pip takes.
#pragma once

#include <string_view>

namespace tpurun {

/// Such as ">=0.4,<0.6", "==2.1.*", "~=1.13", a bare "3.11" for any 3.11.x, or "*".
bool is_version_condition(std::string_view condition);
/// A local label, as in "2.1.0+cpu", is ignored.
bool satisfies(std::string_view version, std::string_view condition);

}  // namespace tpurun
