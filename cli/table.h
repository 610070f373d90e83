// Rows of text in aligned columns.
#pragma once

#include "base/text.h"
#include "launcher/record/json.h"
#include "resolver/plan/plan.h"

namespace tpurun {

/// The first row holds the headings. A column with nothing below its heading is left out.
std::string format_table(const std::vector<Strings>& rows);

/// On one line. Its end is kept, since that is where the runs of a sweep differ.
std::string shorten_command(const Command& command, size_t width = 40);

/// From a report: why the run has failed, or else its first warning. Empty if it has neither.
std::string headline_of_report(const Json& report);

}  // namespace tpurun
