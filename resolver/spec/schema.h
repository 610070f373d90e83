#pragma once

#include <string>

namespace tpurun {

/// The spec's JSON Schema. It comes from running the parser itself, so the two cannot differ in their keys.
std::string spec_schema();

}  // namespace tpurun
