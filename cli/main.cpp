// The command line.
#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>

#include <algorithm>

#include <csignal>
#include "base/interruption.h"
#include "base/process.h"
#include "cli/commands.h"
#include "cli/resolving.h"
#include "launcher/record/run_directory.h"
#include "launcher/supervisor/verdict.h"

namespace tpurun {
namespace {

constexpr const char* kExamples = R"(Examples:
  tpurun fit.yaml                        run the job that the spec describes
  tpurun -H a,b -- python train.py       one worker on each of two hosts, with no spec
  tpurun --tpu my-pod -- python train.py one worker on each host of a Cloud TPU
  tpurun check fit.yaml                  log in everywhere and list all problems
  tpurun fit.yaml --local                the same job on this machine alone
  tpurun logs --rank 2                   what rank 2 of the latest run printed

`run` is the default; `tpurun run --help` lists its flags.)";

CLI::Option* add_text(CLI::App& app, const std::string& names, std::optional<std::string>& value,
                      const std::string& type, const std::string& help) {
  return app
      .add_option_function<std::string>(
          names, [&value](const std::string& text) { value = text; }, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

void add_repeatable(CLI::App& app, const std::string& names, Strings& values, const std::string& type,
                    const std::string& help) {
  app.add_option(
         names, [&values](const Strings& given) { return !(values = given).empty(); }, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_request_flags(CLI::App& app, Request& request) {
  add_text(app, "spec", request.spec_path, "FILE", "The job's YAML spec")
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  add_repeatable(app, "-H,--hosts", request.hosts, "HOSTS",
                 "Hosts, as in a,b or n[01-16]; host:N gives N slots");
  add_text(app, "--hostfile", request.hostfile, "FILE",
           "A hostfile of Open MPI, MPICH, DeepSpeed, Horovod or PBS");
  add_repeatable(app, "--exclude", request.exclude, "HOSTS", "Hosts to leave out");
  add_text(app, "--tpu", request.tpu, "NAME",
           "A Cloud TPU, a queued resource, or self; several for multislice");
  add_text(app, "--zone", request.zone, "ZONE", "The TPU's zone; without one, all are searched");
  add_text(app, "--project", request.project, "PROJECT", "The TPU's project");
  app.add_flag("--local", request.local, "Run on this machine alone");
  add_text(app, "--procs-per-node,--nproc-per-node", request.procs_per_node, "N",
           "Workers on each host: a number, cpus, gpus or chips");
  add_repeatable(app, "-e,--env", request.variables, "KEY[=VALUE]",
                 "Set a variable, or forward it from here");
  add_repeatable(app, "--set", request.assignments, "KEY.PATH=VALUE", "Set a key of the spec");
  app.footer(
      "After `--` comes a command that replaces the spec's: one word is a shell string, several are a list.");
}

void add_run_flags(CLI::App& app, RunOptions& options) {
  add_request_flags(app, options.request);
  add_text(app, "--report", options.report, "FILE", "Write report.json here too");
  add_text(app, "--junit", options.junit, "FILE", "Write the result as JUnit XML");
  add_text(app, "--run-dir", options.run_directory, "DIR", "Keep the logs and the report in this folder");
  app.add_option("--logs", options.logs, "Whose output to show: all, chief, none, or ranks such as 0,4-7")
      ->type_name("WHICH")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_flag("--no-prefix", options.no_prefix, "Leave out the [RANK HOST] tags");
  app.add_flag("-q,--quiet", options.quiet, "Of tpurun's own words, only warnings and failures");
  app.add_flag("-v,--verbose", options.verbose, "Also how each host was reached, and its addresses");
}

void add_logs_flags(CLI::App& app, LogsOptions& options) {
  app.add_option("run", options.run, "A run id, a unique prefix or a name; the latest run by default")
      ->type_name("RUN");
  add_text(app, "--rank", options.ranks, "RANKS", "Only these ranks; a single one is printed byte for byte");
  add_text(app, "--run-dir", options.run_directory, "DIR", "Read the run in this folder");
  app.add_flag("--no-prefix", options.no_prefix, "Leave out the [RANK HOST] tags");
}

/// In the reversed order that CLI11 wants, with the default subcommand filled in.
Strings arguments_for_parser(const Strings& given, const CLI::App& app) {
  Strings arguments;
  for (const std::string& argument : given) {
    // CLI11 would take the word after `--hosts=` as its value, when that came from an unset variable.
    const bool empty_value = argument.starts_with("--") && argument.find('=') == argument.size() - 1;
    arguments.push_back(empty_value ? argument.substr(0, argument.size() - 1) : argument);
    if (empty_value) arguments.emplace_back();
  }
  const std::string first = arguments.empty() ? "" : arguments.front();
  const bool is_command =
      !app.get_subcommands([&](const CLI::App* command) { return command->get_name() == first; }).empty();
  if (!is_command && first != "-h" && first != "--help" && first != "--version")
    arguments.insert(arguments.begin(), "run");
  return {arguments.rbegin(), arguments.rend()};
}

/// Undoes what the parent may have left, and makes a closed pipe or a file size limit an error like any
/// other.
void prepare_for_logins() {
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise_descriptor_limit(262144);
}

int dispatch(const Strings& arguments) {
  CLI::App app("Starts a training job on many hosts, supervises it, and says truly how it ended.", "tpurun");
  app.set_version_flag("--version", "tpurun " TPURUN_VERSION);
  app.require_subcommand(1);
  RunOptions run;
  PlanOptions plan;
  LogsOptions logs;
  add_run_flags(*app.add_subcommand("run", "Run a job"), run);
  CLI::App& plan_app =
      *app.add_subcommand("plan", "Print a job's hosts, ranks and environment, without logging in");
  add_request_flags(plan_app, plan.request);
  plan_app.add_flag("--json", plan.json, "Print it as JSON");
  Request check{.will_run = false, .needs_command = false};
  add_request_flags(
      *app.add_subcommand("check", "Log in to every host, and list all that would keep the job from running"),
      check);
  CleanOptions clean{check};
  CLI::App& clean_app = *app.add_subcommand("clean", "End what your dead runs have left on the hosts");
  add_request_flags(clean_app, clean.request);
  clean_app.footer("");
  clean_app.add_flag("--devices", clean.devices,
                     "Also list your processes that hold a TPU or GPU, and offer to end them");
  clean_app.add_flag("-y,--yes", clean.yes, "End those without asking");
  add_logs_flags(*app.add_subcommand("logs", "Print what a run's workers printed"), logs);
  app.footer(kExamples);
  if (arguments.empty()) {
    write_all(STDERR_FILENO, app.help());
    return exit_status::kUsage;
  }

  const auto dashes = std::ranges::find(arguments, "--");
  if (dashes != arguments.end())
    run.request.command = plan.request.command = check.command = Strings(dashes + 1, arguments.end());
  try {
    app.parse(arguments_for_parser({arguments.begin(), dashes}, app));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError& error) {
    throw UsageError(std::string(error.what()) +
                     "\n  help: a command and its flags go after `--`; see `tpurun run --help`");
  } catch (const CLI::ParseError& error) {
    throw UsageError(std::string(error.what()) + "\n  help: see `tpurun run --help`");
  }
  if (app.got_subcommand("plan")) return plan_command(plan);
  if (app.got_subcommand("logs")) return logs_command(logs);
  prepare_for_logins();
  if (app.got_subcommand("check")) return check_command(check);
  return app.got_subcommand("clean") ? clean_command(clean) : run_command(run);
}

/// A closed stdout must not make the next file that is opened the console.
void fill_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

}  // namespace
}  // namespace tpurun

int main(int argc, char** argv) {
  using namespace tpurun;
  fill_standard_descriptors();
  try {
    return dispatch({argv + 1, argv + argc});
  } catch (const Interrupted&) {
    return 128 + noted_stop_signal();
  } catch (const TpuError& error) {
    write_all(STDERR_FILENO, std::string("tpurun: error: ") + error.what() +
                                 (error.hint.empty() ? "" : "\n  help: " + error.hint) + "\n");
    return exit_status_for(error);
  } catch (const std::exception& error) {
    write_all(STDERR_FILENO, std::string("tpurun: error: ") + error.what() + "\n");
    return dynamic_cast<const UsageError*>(&error) != nullptr ? exit_status::kUsage
                                                              : exit_status::kNotStarted;
  }
}
