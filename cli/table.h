// Rows of text in aligned columns.
#pragma once

#include "base/text.h"

namespace tpurun {

/// The first row holds the headings. A column with nothing below its heading is left out.
std::string format_table(const std::vector<Strings>& rows);

}  // namespace tpurun
