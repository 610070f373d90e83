// The `require` key.
#pragma once

#include "resolver/spec/reader.h"

namespace tpurun {

Requirements read_requirements(const Reader& reader);

}  // namespace tpurun
