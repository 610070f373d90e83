// tpurun run
#include <unistd.h>

#include <csignal>

#include "base/interruption.h"
#include "base/process.h"
#include "cli/agent_image.h"
#include "cli/commands.h"
#include "cli/console/console.h"
#include "cli/resolving.h"
#include "cli/result_file.h"
#include "launcher/record/ci.h"
#include "launcher/record/stored_plan.h"
#include "resolver/frameworks/environment.h"

namespace tpurun {
namespace {

/// The job is over, so a signal now only cuts short the wait for a slow reader.
void exit_on_signals(int exit_code) {
  static volatile sig_atomic_t code = 0;
  code = exit_code;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { _exit(code); });
}

ResolverCalls resolver_calls(const Plan& plan, const Resolution& resolution) {
  return {[&plan](const Layout& layout, size_t host, TaskId task) {
            if (task >= layout.world_size) return service_variables(plan, layout, host);
            return worker_variables({plan, layout, host, task - layout.hosts[host].first_rank});
          },
          [cloud = resolution.cloud(), tpu = plan.tpu](Duration persistence) {
            const TpuFate fate = cloud ? cloud->fate_of(tpu, persistence) : TpuFate{};
            return CloudAnswered{fate.kind, fate.message, fate.hint};
          }};
}

/// Completes `plan`. The verdict, if the run ends there.
std::optional<Verdict> find_hosts(const Resolution& resolution, Plan& plan, const Remark& remark) {
  try {
    plan = resolution.find_plan(remark);
    resolution.match_runtime(plan, true, remark);
    return std::nullopt;
  } catch (const TpuError& error) {
    return Verdict{Outcome::not_started, exit_status_for(error),
                   Finding{.kind = error.kind, .message = error.what(), .hint = error.hint}};
  } catch (const Interrupted&) {
    return Verdict{
        Outcome::interrupted, 128 + noted_stop_signal(),
        Finding{.kind = "interrupted", .message = "tpurun was sent " + signal_name(noted_stop_signal())}};
  }
}

}  // namespace

int run_command(const RunOptions& options) {
  ConsoleOptions console_options{RankFilter(options.logs, "--logs"), !options.no_prefix, options.quiet,
                                 options.verbose};
  const std::optional<Resolution> resolution = Resolution::read(options.request);
  if (!resolution) return exit_status::kUsage;
  Plan plan = resolution->draft();
  std::optional<ResultFile> report_file;
  std::optional<ResultFile> junit_file;
  if (options.report) report_file.emplace(*options.report, "--report");
  if (options.junit) junit_file.emplace(*options.junit, "--junit");

  note_stop_signals();
  const Time began = monotonic_now();
  RunDirectory directory(plan.name, options.run_directory);
  RunFacts run{directory.id(), plan.name, std::time(nullptr)};
  OutputWriter output(directory.path());
  replace_file(directory.path() + run_file::kSpec, stored_plan_json(plan));
  Console console(std::move(console_options), directory);
  EventLog events(directory.path(), plan, run);

  Summary summary;
  const auto refusal = find_hosts(*resolution, plan, [&](const TpuRemark& remark) {
    const Notice notice{remark.kind.empty() ? Notice::Level::info : Notice::Level::warning,
                        {.kind = remark.kind, .message = remark.message, .hint = remark.hint}};
    if (!remark.kind.empty()) summary.warnings.push_back(notice.finding);
    events.record(monotonic_now() - began, notice);
    events.flush();
    console.on_notice(notice);
  });
  std::optional<Session> session;
  if (refusal) {
    summary.verdict = *refusal;
    summary.verdict.at = monotonic_now() - began;
    events.record(summary.verdict.at, Decided{summary.verdict});
    events.flush();
    console.on_verdict(summary.verdict);
  } else {
    if (!plan.tpu.slices.empty()) replace_file(directory.path() + run_file::kSpec, stored_plan_json(plan));
    events.set_origin(monotonic_now() - began);
    const std::vector<Finding> earlier = std::move(summary.warnings);
    summary = session
                  .emplace(plan, directory, events, output, embedded_agent(),
                           resolver_calls(plan, *resolution), console)
                  .run();
    summary.warnings.insert(summary.warnings.begin(), earlier.begin(), earlier.end());
  }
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
