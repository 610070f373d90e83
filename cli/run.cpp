// tpurun run
#include <unistd.h>

#include <csignal>

#include "base/process.h"
#include "cli/agent_image.h"
#include "cli/commands.h"
#include "cli/console/console.h"
#include "cli/result_file.h"
#include "launcher/record/ci.h"
#include "launcher/record/stored_plan.h"
#include "resolver/frameworks/environment.h"

namespace tpurun {
namespace {

/// Undoes what the parent may have left, and makes a closed pipe or a file size limit an error like any
/// other.
void prepare_process() {
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise_descriptor_limit(262144);
}

/// The job is over, so a signal now only cuts short the wait for a slow reader.
void exit_on_signals(int exit_code) {
  static volatile sig_atomic_t code = 0;
  code = exit_code;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { _exit(code); });
}

}  // namespace

int run_command(const RunOptions& options) {
  prepare_process();
  ConsoleOptions console_options{RankFilter(options.logs, "--logs"), !options.no_prefix, options.quiet,
                                 options.verbose};
  const std::optional<Plan> resolved = plan_or_complain(options.request);
  if (!resolved) return exit_status::kUsage;
  const Plan& plan = *resolved;
  std::optional<ResultFile> report_file;
  std::optional<ResultFile> junit_file;
  if (options.report) report_file.emplace(*options.report, "--report");
  if (options.junit) junit_file.emplace(*options.junit, "--junit");

  const Time began = monotonic_now();
  RunDirectory directory(plan.name, options.run_directory);
  RunFacts run{directory.id(), plan.name, std::time(nullptr)};
  OutputWriter output(directory.path());
  replace_file(directory.path() + run_file::kSpec, stored_plan_json(plan));
  Console console(std::move(console_options), directory);
  const auto variables_for = [&](const Layout& layout, size_t host, TaskId task) {
    if (task >= layout.world_size) return service_variables(plan, layout, host);
    return worker_variables({plan, layout, host, task - layout.hosts[host].first_rank});
  };
  Session session(plan, run, directory, output, embedded_agent(), variables_for, console);
  const Summary summary = session.run();

  run.length = monotonic_now() - began;
  const std::string report = report_json(run, summary);
  directory.release_reserve();
  if (const std::string path = directory.path() + run_file::kReport; !replace_file(path, report)) {
    console.error("cannot write " + path + ": " + error_text(errno));
  }
  if (report_file) report_file->write(report, console);
  if (junit_file) junit_file->write(junit_xml(run, summary), console);
  if (environment_value("GITHUB_ACTIONS") == "true") console.say(github_annotations(run, summary));
  exit_on_signals(summary.verdict.exit_code);
  console.close(summary.verdict);
  // Helper threads may still be stuck in a name lookup or a write, and nothing is left to tidy up.
  _exit(summary.verdict.exit_code);
}

}  // namespace tpurun
