// tpurun run and tpurun rerun
#include <fmt/core.h>

#include <filesystem>

#include "base/interruption.h"
#include "cli/background.h"
#include "cli/result_file.h"
#include "cli/running.h"
#include "cli/via/commands.h"
#include "cli/via/remote.h"
#include "launcher/provider/kubernetes/pod_group.h"

namespace tpurun {
namespace {

[[noreturn]] void start(const RunOptions& options, Provider& provider, Journal journal) {
  ConsoleOptions shown{RankFilter(options.logs, "--logs"), !options.no_prefix, options.quiet,
                       options.verbose};
  // Its stdout is for the run's id alone.
  if (options.request.detach) shown.ranks = RankFilter("none", "--logs");
  // A path that will not do is refused before there is a run.
  if (options.report) ResultFile(*options.report, "--report");
  if (options.junit) ResultFile(*options.junit, "--junit");
  note_signals();
  const Draft& draft = provider.draft();
  RunDirectory directory(draft.plan.name, options.run_directory, environment_value(via::kRunVariable));
  if (options.request.detach && !draft.plan.detach) go_into_background(directory);
  provider.on_wait = [path = directory.path() + run_file::kWait](const std::string& why) { replace_file(path, why); };

  // A hook may start runs of its own.
  for (const char* name : {via::kRootVariable, via::kGitVariable, via::kPortsVariable, via::kRunVariable})
    unsetenv(name);
  journal.folder = draft.request.current_folder;
  journal.folder_inode = inode_of_current_folder();
  journal.spec_text = draft.request.spec_text.value_or("");
  own_run(run::Place::starter, RunRequest::attach, options, provider, directory, std::move(journal), shown);
}

bool needs_controller(const Draft& draft) {
  return draft.spec.has_controller && draft.request.variable(kubernetes::kGroupVariable).empty();
}

/// With whole paths, since the run starts in the folder of the one that it repeats.
Strings as_arguments(const RunOptions& options) {
  Strings arguments{"run", "--logs", options.logs};
  for (const auto& [flag, path] : {std::pair("--report", options.report),
                                   {"--junit", options.junit},
                                   {"--run-dir", options.run_directory}}) {
    if (path) append(arguments, {flag, path->empty() ? "" : std::filesystem::absolute(*path).string()});
  }
  for (const auto& [flag, is_given] : {std::pair("--detach", options.request.detach),
                                       {"--fresh", options.request.is_fresh},
                                       {"--no-prefix", options.no_prefix},
                                       {"--quiet", options.quiet},
                                       {"--verbose", options.verbose}}) {
    if (is_given) arguments.emplace_back(flag);
  }
  return arguments;
}

}  // namespace

int run_command(const RunOptions& options) {
  const std::unique_ptr<Provider> provider = Provider::open(options.request);
  if (!provider) return exit_status::kUsage;
  if (!provider->draft().plan.via.host.empty()) return via::start(options, provider->draft());
  if (needs_controller(provider->draft())) return via::start_in_cluster(options, provider->draft());
  Journal journal{.arguments = options.arguments, .via_root = environment_value(via::kRootVariable)};
  const std::string git = environment_value(via::kGitVariable);
  if (const std::vector<std::string_view> parts = words(git); !parts.empty())
    journal.run.git = {std::string(parts[0]),
                       parts.size() > 1 ? std::optional(parts[1] == "dirty") : std::nullopt};
  start(options, *provider, std::move(journal));
}

int rerun_command(const std::string& wanted, const RunOptions& given) {
  const Journal earlier = require_journal(find_run(wanted));
  Journal journal{.run = {.git = earlier.run.git},
                  .arguments = earlier.arguments,
                  .folder = earlier.folder,
                  .spec_text = earlier.spec_text,
                  .folder_inode = earlier.folder_inode,
                  .rerun_arguments = as_arguments(given),
                  .snapshot = earlier.first_snapshot,
                  .via_root = earlier.via_root};
  const RunOptions options = options_of(journal);
  const std::unique_ptr<Provider> provider = Provider::open(options.request);
  if (!provider) return exit_status::kUsage;
  const std::string& synced = provider->draft().plan.sync.from;
  if (!synced.empty() && !sync::load_snapshot(journal.snapshot, synced))
    throw UsageError(fmt::format("there is no snapshot of the code that {} ran", earlier.run.id));
  if (synced.empty() && !options.quiet)
    fmt::print(stderr, "tpurun: {} synced no code, so its spec runs with the code as it is now\n",
               earlier.run.id);
  start(options, *provider, std::move(journal));
}

}  // namespace tpurun
