// Other tools' YAML files, which people give tpurun by mistake or in hope.
#pragma once

#include "resolver/spec/document.h"

namespace tpurun {

/// Returns false for one of those, and then says what it is and which keys to write.
bool check_is_spec(const Node& root, Diagnostics& diagnostics);

}  // namespace tpurun
