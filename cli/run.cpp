// tpurun run and tpurun rerun
#include <fmt/core.h>

#include <filesystem>

#include "base/interruption.h"
#include "cli/arguments.h"
#include "cli/background.h"
#include "cli/result_file.h"
#include "cli/running.h"
#include "cli/table.h"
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
  provider.on_wait = [path = directory.path() + run_file::kWait](const std::string& why) {
    replace_file(path, why);
  };

  // A hook may start runs of its own.
  for (const char* name : {via::kRootVariable, via::kGitVariable, via::kPortsVariable, via::kRunVariable})
    unsetenv(name);
  journal.folder = draft.request.current_folder;
  journal.folder_inode = inode_of_current_folder();
  journal.spec_text = draft.request.spec_text.value_or("");
  own_run(run::Place::starter, RunRequest::attach, options, provider, directory, std::move(journal), shown);
}

/// Behind `--via`, only what lands inside the project is brought back.
void check_outputs_return(const Draft& draft, const std::string& project) {
  const DeclaredOutput* output = project.empty() ? nullptr : via::find_output_outside(draft.plan, project);
  if (output == nullptr) return;
  if (!draft.request.variable(kubernetes::kGroupVariable).empty()) via::refuse_output_outside(*output);
  fmt::print(stderr, "tpurun: {} goes to {} on the `via` machine, and stays there\n", output->pattern,
             output->to);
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

std::optional<Finding> find_unset_variables(const std::string& earlier_run, const Plan& plan) {
  const Json stored = Json::parse(file_text(earlier_run + run_file::kSpec), nullptr, false);
  const Strings unset = without(
      stored.is_object() ? stored.value("forward_env", Strings{}) : Strings{}, [&](const std::string& name) {
        return has(plan.forwarded_by_name, name, &Variable::name) ||
               has(plan.forwarded_by_pattern, name, &Variable::name) || has(plan.env, name, &Variable::name);
      });
  if (unset.empty()) return std::nullopt;
  return Finding{.kind = Problem::spec,
                 .message = fmt::format("{} had {} forwarded, and this run has not", run_id_of(earlier_run),
                                        join_some(unset)),
                 .hint = "tpurun stores no forwarded value, so set it in this shell"};
}

void refuse_other_code(const Request& given, const std::string& earlier_id) {
  for (const std::string& assignment : given.assignments) {
    const std::string key = assigned_key(assignment);
    if (key == "sync" || (key.starts_with("sync.") && key != "sync.refresh"))
      throw UsageError(fmt::format(
          "`rerun` sends the snapshot of {}, so it cannot set `{}`\n  help: start a new run for other code",
          earlier_id, key));
  }
}

/// To every other command that takes a run, `--run-dir` names the run.
void refuse_to_replace(const std::string& folder, const std::string& latest_id) {
  if (!exists(folder + run_file::kEvents) || run_id_of(folder) == latest_id) return;
  throw UsageError(
      fmt::format("this would repeat the latest run, {}, and put it over {} in {}\n  help: `tpurun rerun "
                  "{}/` repeats the run "
                  "in that folder; to replace it, name the run to repeat",
                  latest_id, run_id_of(folder), folder, folder));
}

}  // namespace

int run_command(const RunOptions& options) {
  const std::unique_ptr<Provider> provider = Provider::open(options.request);
  if (!provider) return exit_status::kUsage;
  if (!provider->draft().plan.via.host.empty()) return via::start(options, provider->draft());
  if (needs_controller(provider->draft())) return via::start_in_cluster(options, provider->draft());
  Journal journal{.arguments = options.arguments, .via_root = environment_value(via::kRootVariable)};
  check_outputs_return(provider->draft(), journal.via_root);
  const std::string git = environment_value(via::kGitVariable);
  if (const std::vector<std::string_view> parts = words(git); !parts.empty())
    journal.run.git = {std::string(parts[0]),
                       parts.size() > 1 ? std::optional(parts[1] == "dirty") : std::nullopt};
  start(options, *provider, std::move(journal));
}

int rerun_command(const std::string& wanted, const RunOptions& given) {
  const std::string path = find_run(wanted);
  const Journal earlier = require_journal(path);
  if (wanted.empty() && given.run_directory) refuse_to_replace(*given.run_directory, earlier.run.id);
  Request later = given.request;
  if (later.hostfile) later.hostfile = std::filesystem::absolute(*later.hostfile);
  Journal journal{
      .run = {.git = earlier.run.git},
      .arguments = job_arguments(with_later_flags(parse_run_options(earlier.arguments).request, later)),
      .folder = earlier.folder,
      .spec_text = earlier.spec_text,
      .folder_inode = earlier.folder_inode,
      .rerun_arguments = as_arguments(given),
      .repeated_data = earlier.run.data,
      .snapshot = earlier.first_snapshot,
      .via_root = earlier.via_root};
  const RunOptions options = options_of(journal);
  const std::unique_ptr<Provider> provider = Provider::open(options.request);
  if (!provider) return exit_status::kUsage;
  if (needs_controller(provider->draft()))
    throw UsageError(
        "a repeated run gets no controller on Kubernetes, so it must stay in the foreground\n  help: leave "
        "out -d, and give --set on_disconnect=stop if the spec says otherwise");
  const std::string& synced = provider->draft().plan.sync.from;
  if (!synced.empty() && !sync::load_snapshot(journal.snapshot, synced))
    throw UsageError(
        fmt::format("there is no snapshot of the code that {} ran\n  help: only a run that has synced keeps "
                    "one; start a new run",
                    earlier.run.id));
  if (!synced.empty()) refuse_other_code(given.request, earlier.run.id);
  if (synced.empty() && !options.quiet)
    fmt::print(stderr, "tpurun: {}, so its spec runs with the code as it is now\n",
               journal.snapshot.empty() ? earlier.run.id + " synced no code" : "this run syncs no code");
  if (synced.empty()) journal.snapshot.clear();
  if (options.request.is_fresh && !given.request.is_fresh && !options.quiet)
    fmt::print(stderr, "tpurun: {} was started with --fresh, and so is this run\n", earlier.run.id);
  if (const std::optional<Finding> unset = find_unset_variables(path, provider->draft().plan))
    print_finding("warning: ", journal.warnings.emplace_back(*unset));
  start(options, *provider, std::move(journal));
}

}  // namespace tpurun
