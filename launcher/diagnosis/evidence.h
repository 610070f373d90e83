// Putting an exit into words, and picking the lines of a log that matter.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun {

/// "was killed by SIGSEGV", to follow the name of a task.
std::string describe_exit(const Exited& exited);

/// What explains a failure: the last traceback or crash report, or else the last lines.
Strings lines_that_matter(std::string_view log);
/// The exception with which the log's last traceback ends; empty if other lines have long followed it.
std::string last_exception(std::string_view log);
/// The first line of `text`, cut to a width that suits a headline.
std::string headline_of(std::string_view text);

/// The last lines that are not blank, each cut to a width that can be shown.
Strings last_lines(std::string_view log, size_t most);

}  // namespace tpurun
