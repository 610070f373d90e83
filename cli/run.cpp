// tpurun run and tpurun rerun
#include <fmt/core.h>

#include <filesystem>

#include "base/interruption.h"
#include "cli/result_file.h"
#include "cli/running.h"
#include "cli/via/commands.h"
#include "cli/via/remote.h"
#include "launcher/sync/snapshots.h"

namespace tpurun {
namespace {

[[noreturn]] void start(const RunOptions& options, const Resolution& resolution, RunState state,
                        const std::string& via_root) {
  ConsoleOptions shown{RankFilter(options.logs, "--logs"), !options.no_prefix, options.quiet,
                       options.verbose};
  // Its stdout is for the run's id alone.
  if (options.request.detach) shown.ranks = RankFilter("none", "--logs");
  // A path that will not do is refused before there is a run.
  if (options.report) ResultFile(*options.report, "--report");
  if (options.junit) ResultFile(*options.junit, "--junit");
  note_signals(run_request::kAll);
  RunDirectory directory(resolution.draft().name, options.run_directory);
  if (!via_root.empty()) replace_file(directory.path() + run_file::kViaRoot, via_root);
  // A hook may start runs of its own.
  for (const char* name : {via::kRootVariable, via::kGitVariable}) unsetenv(name);
  state.folder = resolution.request().current_folder;
  state.folder_inode = inode_of_current_folder();
  state.spec_text = resolution.request().spec_text.value_or("");
  see_run_through(run::Controller::Purpose::start, options, resolution, directory, std::move(state), shown);
}

/// With whole paths, since the run starts in the folder of the one that it repeats.
Strings as_arguments(const RunOptions& options) {
  Strings arguments{"run", "--logs", options.logs};
  for (const auto& [flag, path] : {std::pair("--report", options.report),
                                   {"--junit", options.junit},
                                   {"--run-dir", options.run_directory}}) {
    if (path)
      arguments.insert(arguments.end(),
                       {flag, path->empty() ? "" : std::filesystem::absolute(*path).string()});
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
  const std::optional<Resolution> resolution = Resolution::read(options.request);
  if (!resolution) return exit_status::kUsage;
  if (!resolution->draft().via.host.empty()) return via::start(options, *resolution);
  RunState state{.arguments = options.arguments};
  const std::string git = environment_value(via::kGitVariable);
  if (const std::vector<std::string_view> parts = words(git); !parts.empty())
    state.run.git = {std::string(parts[0]),
                     parts.size() > 1 ? std::optional(parts[1] == "dirty") : std::nullopt};
  start(options, *resolution, std::move(state), environment_value(via::kRootVariable));
}

int rerun_command(const std::string& wanted, const RunOptions& given) {
  const std::string path = find_run(wanted);
  const RunState earlier = require_state(path);
  RunState state{.run = {.git = earlier.run.git},
                 .arguments = earlier.arguments,
                 .folder = earlier.folder,
                 .spec_text = earlier.spec_text,
                 .folder_inode = earlier.folder_inode,
                 .rerun_arguments = as_arguments(given),
                 .snapshot = earlier.first_snapshot};
  const RunOptions options = options_of(state);
  const std::optional<Resolution> resolution = Resolution::read(options.request);
  if (!resolution) return exit_status::kUsage;
  const std::string& synced = resolution->draft().sync.from;
  if (!synced.empty() && !sync::load_snapshot(state.snapshot, synced))
    throw UsageError(fmt::format("there is no snapshot of the code that {} ran", earlier.run.id));
  if (synced.empty() && !options.quiet)
    fmt::print(stderr, "tpurun: {} synced no code, so its spec runs with the code as it is now\n",
               earlier.run.id);
  start(options, *resolution, std::move(state), read_file(path + run_file::kViaRoot).value_or(""));
}

}  // namespace tpurun
