#include "cli/running.h"

#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "cli/result_file.h"
#include "cli/table.h"
#include "cli/via/remote.h"
#include "launcher/run/results.h"

namespace tpurun {
namespace {

/// It is no part of the journal, since only the run's owner writes that.
constexpr const char* kTold = "/run.told";

/// The job is over, so a signal now only cuts short the wait for a slow reader.
void exit_on_signals(int exit_code) {
  static volatile sig_atomic_t code = 0;
  code = exit_code;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { _exit(code); });
}

}  // namespace

uint64_t inode_of_current_folder() {
  struct stat status{};
  return stat(".", &status) == 0 ? status.st_ino : 0;
}

RunOptions options_of(Journal& journal) {
  if (chdir(journal.folder.c_str()) != 0) {
    const std::string reason = error_text(errno);
    if (journal.folder_inode == 0 || journal.folder_inode != inode_of_current_folder())
      throw UsageError(
          fmt::format("the run was started in {}: {}. If that has been renamed, try again from inside it",
                      journal.folder, reason));
    journal.folder = std::filesystem::current_path();
  }
  setenv("PWD", journal.folder.c_str(), 1);
  RunOptions options = parse_run_options(journal.arguments);
  if (journal.rerun_arguments) {
    const Request request = std::exchange(options, parse_run_options(*journal.rerun_arguments)).request;
    const Request own = std::exchange(options.request, request);
    options.request.detach = own.detach;
    options.request.is_fresh = own.is_fresh || request.is_fresh;
  }
  options.request.spec_text = journal.spec_text;
  return options;
}

std::shared_ptr<void> forward_ports(const std::string& path, Console& console) {
  const bool is_relayed = !environment_value(via::kPortsVariable).empty();
  const auto on_open = [&console, is_relayed](const ForwardedPort& port, int here,
                                              const std::string& trouble) {
    console.say(is_relayed && here != 0 ? via::mark_port(port, here)
                                        : "tpurun: " + describe_port(port, here, trouble) + "\n");
  };
  return std::make_shared<PortForwarder>(path, embedded_agents(), on_open, is_relayed);
}

void note_hold_as_told(const std::string& path) {
  if (load_journal(path).state.was_held) replace_file(path + kTold, "");
}

bool is_hold_untold(const std::string& path, const run::State& state) {
  return state.is_detached && state.was_held && state.owes_hook && !exists(path + kTold);
}

void warn_of_owed_hook(const std::string& path) {
  const run::State state = load_journal(path).state;
  if (!state.verdict || !state.owes_hook) return;
  print_finding("warning: ", {.message = run::describe_owed_hook(run_id_of(path), state.later_run)});
  note_hold_as_told(path);
}

void own_run(run::Place place, RunRequest request, const RunOptions& options, Provider& provider,
             RunDirectory& directory, Journal journal, ConsoleOptions shown) {
  std::optional<ResultFile> report_file;
  std::optional<ResultFile> junit_file;
  if (options.report) report_file.emplace(*options.report, "--report");
  if (options.junit) junit_file.emplace(*options.junit, "--junit");
  Console console(std::move(shown), directory.path(), directory.id());
  Owner owner(directory, std::move(journal), provider, console, embedded_agents());
  const bool is_attended = place == run::Place::starter
                               ? !options.request.detach
                               : place == run::Place::command && request == RunRequest::attach;
  auto ports = is_attended && !provider.draft().spec.ports.empty() ? forward_ports(directory.path(), console)
                                                                   : nullptr;
  const auto [leave, run, report, errors] = owner.run(place, request);
  ports.reset();

  for (const std::string& error : errors) console.error(error);
  if (!leave.error.empty()) console.error(leave.error);
  if (!leave.error.empty() && place != run::Place::watcher) note_hold_as_told(directory.path());
  if (leave.has_detached && leave.exit_code == 0) console.print_to_stdout(directory.id() + "\n");
  std::optional<Verdict> verdict;
  if (const std::optional<Ending>& ending = leave.ending) {
    if (report_file) report_file->write(report, console);
    if (junit_file) junit_file->write(junit_xml(run, *ending), console);
    if (environment_value("GITHUB_ACTIONS") == "true") console.say(github_annotations(run, *ending));
    verdict = ending->verdict;
  }
  exit_on_signals(leave.exit_code);
  console.close(verdict, run.attempts > 1 ? std::optional(run.length) : std::nullopt);
  if (!leave.needs_watcher) owner.cut_logs();
  _exit(leave.exit_code);
}

void take_up(run::Place place, RunRequest request, RunDirectory& directory, const ConsoleOptions& shown) {
  Journal journal = require_journal(directory.path());
  RunOptions options = options_of(journal);
  options.request.hosts_may_be_unknown = true;
  // However it came to be detached, its later attempts are too.
  options.request.detach = true;
  options.request.stdin_rank.reset();
  const std::unique_ptr<Provider> provider = Provider::open(options.request);
  if (!provider) throw UsageError("the run's spec no longer reads as it did");
  own_run(place, request, options, *provider, directory, std::move(journal), shown);
}

}  // namespace tpurun
