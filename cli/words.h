// What the commands that have no console say on stderr.
#pragma once

#include <fmt/core.h>

#include "launcher/supervisor/events.h"

namespace tpurun {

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
