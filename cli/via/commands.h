// Commands for a run whose tpurun is on another machine. This one keeps a directory for it too, which says
// where that is, and gets the report.
#pragma once

#include "cli/commands.h"
#include "cli/resolving.h"

namespace tpurun::via {

/// Empty for a run of this machine's.
std::string host_of_run(const std::string& run_directory);

int start(const RunOptions& options, const Resolution& resolution);

struct Relayed {
  std::string host;
  std::string command;
  std::string run;  ///< As the other machine finds it; empty for its latest.
  Strings flags;    ///< And any words after the run.
  RunOptions run_options;
  std::optional<std::string> to;  ///< Of `fetch`.
};
/// Any command that takes a run, or `ls`.
int relay(const Relayed& given);

}  // namespace tpurun::via
