// A run's result in the forms that CI systems show.
#pragma once

#include "launcher/record/report.h"

namespace tpurun {

/// A test case for the job, which carries the cause, and one for each rank.
std::string junit_xml(const RunFacts& run, const Ending& ending);

/// Workflow commands for GitHub Actions: an error for the cause, and the warnings.
std::string github_annotations(const RunFacts& run, const Ending& ending);

}  // namespace tpurun
