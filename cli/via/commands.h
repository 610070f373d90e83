// Commands for a run whose tpurun is on another machine. This one keeps a directory for it too, which says
// where that is, and gets the report.
#pragma once

#include "cli/commands.h"
#include "resolver/spec/resolve.h"

namespace tpurun::via {

int start(const RunOptions& options, const Draft& draft);
/// For another command that logs in to the job's hosts. `words` are its name and its own flags.
int pass_on(const Draft& draft, Strings words);
/// Returns false if that has failed.
bool remove(const std::string& host, const std::string& run_directory, const RmOptions& options);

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
