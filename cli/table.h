// Tables and words for a person at a terminal.
#pragma once

#include <fmt/core.h>

#include "launcher/record/json.h"
#include "launcher/supervisor/events.h"

namespace tpurun {

// Rows of text in aligned columns.

/// The first row holds the headings. A column with nothing below its heading is left out. On a narrow
/// terminal long cells are cut, and the `expendable` columns go, in that order.
std::string format_table(const std::vector<Strings>& rows, const Strings& expendable = {});

/// Of stdout. Both are 0 if that is no terminal, unless COLUMNS is set.
struct TerminalSize {
  size_t rows = 0, columns = 0;
};
TerminalSize terminal_size();
/// Breaks lines between words, to fit the terminal.
std::string wrap_lines(const std::string& text);

/// On one line. Its end is kept, since that is where the runs of a sweep differ.
std::string shorten_command(const Command& command, size_t width = 40);

/// From a report: why the run has failed, or else its first warning. Empty if it has neither.
std::string headline_of_report(const Json& report);

// What the commands that have no console say on stderr.

/// `level` is empty, or ends with a colon and a space.
inline void print_finding(const char* level, const Finding& finding) {
  fmt::print(stderr, "tpurun: {}{}\n", level, finding.message);
  for (const std::string& note : finding.notes) fmt::print(stderr, "  {}\n", note);
  if (!finding.hint.empty()) fmt::print(stderr, "  hint: {}\n", finding.hint);
}

inline void print_notice(const Notice& notice) {
  print_finding(notice.level == Notice::Level::warning ? "warning: " : "", notice.finding);
}

}  // namespace tpurun
