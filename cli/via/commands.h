// Commands for a run whose tpurun is on another machine. This one keeps a directory for it too, which says
// where that is, and gets the report.
#pragma once

#include "cli/commands.h"
#include "launcher/sync/source_tree.h"
#include "resolver/spec/resolve.h"

namespace tpurun::via {

int start(const RunOptions& options, const Draft& draft);
/// The same in a controller's pod, which it makes together with the workers'.
int start_in_cluster(const RunOptions& options, const Draft& draft);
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

// What of this machine a run behind `--via` needs there: the snapshot of its code, its spec, its hostfile and
// the scripts that its hooks name. They keep their places relative to each other.

/// Its `folder` is the one that holds all of them, and the current folder. No key file is in it. Throws
/// sync::SourceError and Interrupted.
sync::SourceTree read_project(const Draft& draft);
/// The first output that is fetched into a folder outside the project; null if there is none.
const DeclaredOutput* find_output_outside(const Plan& plan, const std::string& project);
/// It would go with the controller's pod. Throws UsageError.
[[noreturn]] void refuse_output_outside(const DeclaredOutput& output);
/// A tree of one file.
sync::SourceTree read_single_file(const std::string& path);

}  // namespace tpurun::via
