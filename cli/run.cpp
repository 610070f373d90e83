// tpurun run
#include "base/interruption.h"
#include "cli/result_file.h"
#include "cli/running.h"

namespace tpurun {

int run_command(const RunOptions& options) {
  ConsoleOptions shown{RankFilter(options.logs, "--logs"), !options.no_prefix, options.quiet,
                       options.verbose};
  // Its stdout is for the run's id alone.
  if (options.request.detach) shown.ranks = RankFilter("none", "--logs");
  const std::optional<Resolution> resolution = Resolution::read(options.request);
  if (!resolution) return exit_status::kUsage;
  // A path that will not do is refused before there is a run.
  if (options.report) ResultFile(*options.report, "--report");
  if (options.junit) ResultFile(*options.junit, "--junit");
  note_signals(run_request::kAll);
  RunDirectory directory(resolution->draft().name, options.run_directory);
  const Request& request = resolution->request();
  see_run_through(run::Machine::Purpose::start, options, *resolution, directory,
                  {.arguments = options.arguments,
                   .folder = request.current_folder,
                   .spec_text = request.spec_text.value_or("")},
                  shown);
}

}  // namespace tpurun
