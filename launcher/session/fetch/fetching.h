// Bringing a run's files home. A file appears whole or not at all.
#pragma once

#include "launcher/run/steps.h"
#include "launcher/session/fetch/downloads.h"

namespace tpurun {

struct FetchOptions {
  bool is_asked_for = false;  ///< By `tpurun fetch`.
  Strings paths;              ///< What was asked for in place of the outputs.
  std::string folder;         ///< It takes the place of every local folder that the spec names.
  bool is_live = false;       ///< The job is still writing its unfinished files.
  std::string via_root;       ///< Behind `--via`, the project's folder.
};

/// Whether a pattern of `outputs`, or a path that was asked for, names the file.
bool is_asked_for(const std::string& pattern, const std::string& name);

/// Blocks; throws Interrupted.
run::Fetched fetch_files(const Plan& plan, const std::string& run_directory, const run::Fetch& order,
                         Fleet& fleet, const Say& say, const FetchOptions& options = {});

}  // namespace tpurun
