// Damage that a spec suffers when it is copied from a web page or a word processor.
#pragma once

#include "resolver/hosts/diagnostics.h"

namespace tpurun {

/// Reports such damage as the one cause, in place of the many errors that follow from it.
/// Returns whether the text is intact.
bool check_pasted_text(const std::shared_ptr<const Source>& source, Diagnostics& diagnostics);

}  // namespace tpurun
