#include "cli/running.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "cli/agent_image.h"
#include "cli/result_file.h"
#include "cli/watcher.h"
#include "launcher/record/ci.h"
#include "launcher/session/hosts/port_forwarder.h"
#include "launcher/session/owner/owner.h"
#include "resolver/frameworks/environment.h"

namespace tpurun {
namespace {

/// The job is over, so a signal now only cuts short the wait for a slow reader.
void exit_on_signals(int exit_code) {
  static volatile sig_atomic_t code = 0;
  code = exit_code;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { _exit(code); });
}

HostFate answer_of(const TpuFate& fate) {
  return {fate.kind, fate.message, fate.hint, fate.host, fate.is_unknown};
}

ResolverCalls resolver_calls(const Plan& plan, const Resolution& resolution) {
  return {[&plan, hosts = folded_hosts(plan)](const Layout& layout, size_t host, TaskId task) {
            return task_variables(plan, layout, host, number(task), hosts);
          },
          [cloud = resolution.cloud(), tpu = plan.machines_in_use()](Duration persistence) {
            return answer_of(cloud ? cloud->fate_of(tpu, persistence) : TpuFate{});
          }};
}

std::variant<Plan, Finding> find_plan(Resolution& resolution, bool rereads_hosts, RunRecord& record) {
  const Remark remark = [&](const TpuRemark& said) {
    record.say({said.kind == Problem::none ? Notice::Level::info : Notice::Level::warning,
                {.kind = said.kind, .message = said.message, .hint = said.hint}});
  };
  try {
    if (rereads_hosts) resolution.read_hosts_again();
    Plan plan = resolution.find_plan(remark);
    resolution.match_runtime(plan, true, remark);
    return plan;
  } catch (const TpuError& error) {
    return Finding{.kind = error.kind, .message = error.what(), .hint = error.hint};
  }
}

}  // namespace

uint64_t inode_of_current_folder() {
  struct stat status{};
  return stat(".", &status) == 0 ? status.st_ino : 0;
}

RunOptions options_of(RunState& state) {
  if (chdir(state.folder.c_str()) != 0) {
    const std::string reason = error_text(errno);
    if (state.folder_inode == 0 || state.folder_inode != inode_of_current_folder())
      throw UsageError(
          fmt::format("the run was started in {}: {}. If that has been renamed, try again from inside it",
                      state.folder, reason));
    state.folder = std::filesystem::current_path();
  }
  setenv("PWD", state.folder.c_str(), 1);
  RunOptions options = parse_run_options(state.arguments);
  if (state.rerun_arguments) {
    const Request request = std::exchange(options, parse_run_options(*state.rerun_arguments)).request;
    const Request own = std::exchange(options.request, request);
    options.request.detach = own.detach;
    options.request.is_fresh = own.is_fresh || request.is_fresh;
  }
  options.request.spec_text = state.spec_text;
  return options;
}

void see_run_through(run::Controller::Purpose purpose, const RunOptions& options, Resolution resolution,
                     RunDirectory& directory, RunState state, ConsoleOptions shown,
                     const AtDeparture& at_departure) {
  std::optional<ResultFile> report_file;
  std::optional<ResultFile> junit_file;
  if (options.report) report_file.emplace(*options.report, "--report");
  if (options.junit) junit_file.emplace(*options.junit, "--junit");
  Plan plan = resolution.draft();
  Console console(std::move(shown), directory.path(), directory.id());
  RunRecord record(directory, plan, std::move(state), console);
  Owner runner(plan, record, embedded_agents(),
               {[&]() -> const Plan& { return resolution.draft(); },
                [&](bool rereads_hosts) { return find_plan(resolution, rereads_hosts, record); },
                [&](const Plan& found) { return resolver_calls(found, resolution); },
                [&](const Tpu& tpu) { return answer_of(resolution.fate_of(tpu, 0ms)); }});
  if (purpose == run::Controller::Purpose::start && plan.queue.is_on && plan.detach) {
    runner.enqueue();
    start_watcher(directory.path());
    if (!has_watcher(directory.path()))
      throw std::runtime_error("the process that would start the run in its turn could not be started");
    record.say(fmt::format("queued; `tpurun attach {}` waits for its end", directory.id()));
    console.print_to_stdout(directory.id() + "\n");
    console.close(std::nullopt);
    _exit(0);
  }
  std::optional<PortForwarder> ports;
  const bool is_attended = purpose == run::Controller::Purpose::start
                               ? !plan.detach
                               : purpose == run::Controller::Purpose::attach && !at_departure;
  if (is_attended && resolution.forwards_ports())
    ports.emplace(directory.path(), embedded_agents(),
                  [&](const std::string& text) { console.say("tpurun: " + text + "\n"); });
  const Departure departure = runner.run(purpose);
  ports.reset();
  const auto& [leave, report, errors, was_signalled] = departure;
  if ((!leave.ending || leave.is_held) && !at_departure && needs_watcher(plan))
    start_watcher(directory.path());
  if (leave.has_detached && leave.exit_code == 0 && plan.restart.most > 0 && !plan.restarts_on_hosts())
    record.say(fmt::format(
        "with `{}`, a restart needs this machine to be up; `--via` gives that part to a steady one",
        plan.sync.refresh ? "sync.refresh" : "hooks.before_attempt"));

  for (const std::string& error : errors) console.error(error);
  if (!leave.error.empty()) console.error(leave.error);
  if (leave.has_detached && leave.exit_code == 0) console.print_to_stdout(directory.id() + "\n");
  const RunFacts& run = record.state.run;
  std::optional<Verdict> verdict;
  if (const std::optional<Ending>& ending = leave.ending) {
    if (report_file) report_file->write(report, console);
    if (junit_file) junit_file->write(junit_xml(run, *ending), console);
    if (environment_value("GITHUB_ACTIONS") == "true") console.say(github_annotations(run, *ending));
    verdict = ending->verdict;
  }
  if (!at_departure) exit_on_signals(leave.exit_code);
  console.close(verdict, run.attempts > 1 ? std::optional(run.length) : std::nullopt);
  record.output.keep_within_limit();
  if (at_departure) at_departure(departure);
  _exit(leave.exit_code);
}

void start_in_turn(const std::string& path, const AtDeparture& at_departure) {
  std::optional<RunDirectory> directory = RunDirectory::reopen(path);
  if (!directory) return;
  RunState state = require_state(path);
  RunOptions options = options_of(state);
  const std::optional<Resolution> resolution = Resolution::read(options.request);
  if (!resolution) throw UsageError("the run's spec no longer reads as it did");
  see_run_through(run::Controller::Purpose::queued, options, *resolution, *directory, state,
                  {RankFilter("none", "--logs")}, at_departure);
}

bool awaits_taking_up(const std::string& path) {
  return read_verdict(path) ? load_debt(path).value_or(RunState{}).owes_hook
                            : load_detachment(path).has_value();
}

void take_up(const std::string& path, run::Controller::Purpose purpose, const ConsoleOptions& shown,
             const AtDeparture& at_departure) {
  std::optional<RunDirectory> directory = RunDirectory::reopen(path);
  if (!directory) return;
  std::optional<RunState> state = read_verdict(path) ? load_debt(path) : load_detachment(path);
  if (!state) return;
  RunOptions options = options_of(*state);
  options.request.hosts_may_be_unknown = true;
  // However it came to be detached, its later attempts are too.
  options.request.detach = true;
  options.request.stdin_rank.reset();
  const std::optional<Resolution> resolution = Resolution::read(options.request);
  if (!resolution) throw UsageError("the run's spec no longer reads as it did");
  see_run_through(purpose, options, *resolution, *directory, *state, shown, at_departure);
}

}  // namespace tpurun
