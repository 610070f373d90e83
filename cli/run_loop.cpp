#include "cli/run_loop.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "base/interruption.h"
#include "cli/agent_image.h"
#include "launcher/record/ci.h"
#include "launcher/record/stored_plan.h"
#include "launcher/session/fetching.h"
#include "launcher/session/follower.h"
#include "launcher/session/hooks.h"
#include "launcher/session/session.h"
#include "launcher/supervisor/restart.h"
#include "resolver/frameworks/environment.h"

namespace tpurun {
namespace {

constexpr Duration kLongestRetryPause = 15s;

/// The job is over, so a signal now only cuts short the wait for a slow reader.
void exit_on_signals(int exit_code) {
  static volatile sig_atomic_t code = 0;
  code = exit_code;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { _exit(code); });
}

ResolverCalls resolver_calls(const Plan& plan, const Resolution& resolution) {
  return {[&plan, hosts = folded_hosts(plan)](const Layout& layout, size_t host, TaskId task) {
            if (task >= layout.world_size) return service_variables(plan, layout, host, hosts);
            return worker_variables({plan, layout, host, task - layout.hosts[host].first_rank}, hosts);
          },
          [cloud = resolution.cloud(), tpu = plan.tpu](Duration persistence) {
            const TpuFate fate = cloud ? cloud->fate_of(tpu, persistence) : TpuFate{};
            return CloudAnswered{fate.kind, fate.message, fate.hint};
          }};
}

std::string attempt_file(int attempt) { return fmt::format("/attempt-{}.json", attempt); }

}  // namespace

RunLoop::RunLoop(const RunOptions& options, Resolution resolution, RunDirectory& directory, Detachment state,
                 ConsoleOptions shown)
    : options_(options),
      resolution_(std::move(resolution)),
      plan_(resolution_.draft()),
      console_(std::move(shown), directory.path(), directory.id()),
      record_(directory, plan_, std::move(state), console_) {
  if (options.report) report_file_.emplace(*options.report, "--report");
  if (options.junit) junit_file_.emplace(*options.junit, "--junit");
}

void RunLoop::start() {
  replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
  go_on(attempt(0ms));
}

void RunLoop::take_up(bool stop) {
  is_taken_up_ = true;
  is_to_stop_ = only_stops_ = stop;
  plan_.hosts = record_.state.plan.hosts;
  plan_.tpu = record_.state.plan.tpu;
  record_.events.set_origin(record_.state.origin);
  if (const std::optional<Summary>& result = record_.state.result) console_.on_verdict(result->verdict);
  go_on(record_.state.result ? record_.state.result : follow());
}

Summary RunLoop::interrupted() {
  const int signal = noted_stop_signal();
  return record_.decide(
      {Outcome::interrupted, 128 + signal,
       Finding{.kind = "interrupted", .message = "tpurun was sent " + signal_name(signal)}});
}

Strings RunLoop::hook_variables(const Verdict* last, const std::string& report) const {
  return {fmt::format("TPURUN_ATTEMPT={}", record_.state.run.attempts - 1),
          std::string("TPURUN_OUTCOME=") + (last != nullptr ? outcome_name(last->outcome) : ""),
          "TPURUN_REPORT=" + (last != nullptr ? record_.directory.path() + report : "")};
}

std::optional<Summary> RunLoop::try_to_start() {
  const Remark remark = [&](const TpuRemark& said) {
    record_.say({said.kind.empty() ? Notice::Level::info : Notice::Level::warning,
                 {.kind = said.kind, .message = said.message, .hint = said.hint}});
  };
  Detachment& state = record_.state;
  try {
    if (!plan_.hooks.before_attempt.empty() || state.run.attempts > 1) resolution_.read_hosts_again();
    plan_ = resolution_.find_plan(remark);
    resolution_.match_runtime(plan_, true, remark);
    replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
    plan_.attempt = state.run.attempts - 1;
    plan_.outputs_written_earlier = state.outputs_written;
    for (const Verdict& earlier : state.run.earlier_attempts) plan_.time_spent += earlier.at;
    record_.events.set_origin(state.origin = record_.now());
    return Session(plan_, record_, embedded_agent(), resolver_calls(plan_, resolution_)).run();
  } catch (const TpuError& error) {
    return record_.decide({Outcome::not_started, exit_status_for(error),
                           Finding{.kind = error.kind, .message = error.what(), .hint = error.hint}});
  } catch (const std::system_error& error) {
    return record_.decide(
        {Outcome::not_started, exit_status::kNotStarted,
         Finding{.kind = "sync", .message = error.what(), .hint = "leave it out with `sync.exclude`"}});
  }
}

std::optional<Summary> RunLoop::attempt(Duration pause) {
  const std::vector<Verdict>& earlier = record_.state.run.earlier_attempts;
  try {
    pause_for(pause);
    record_.events.set_origin(record_.state.origin = record_.now());
    const Strings variables = hook_variables(earlier.empty() ? nullptr : &earlier.back(),
                                             attempt_file(static_cast<int>(earlier.size()) - 1));
    if (const auto failure =
            run_hook("before_attempt", plan_.hooks.before_attempt, variables, plan_, record_)) {
      const bool hung = failure->kind == "stall";
      return record_.decide({hung ? Outcome::stalled : Outcome::not_started,
                             hung ? exit_status::kTimedOut : exit_status::kNotStarted, failure});
    }
    const Time give_up = monotonic_now() + (earlier.empty() ? 0ms : plan_.restart.wait);
    for (Duration retry = 500ms;; retry = std::min(retry * 2, kLongestRetryPause)) {
      std::optional<Summary> summary = try_to_start();
      if (!summary) return plan_.detach && !is_taken_up_ ? std::nullopt : follow();
      if (!may_mend_by_waiting(summary->verdict) || monotonic_now() >= give_up) return summary;
      record_.say(fmt::format("waiting for the hosts to come back, for another {} (`restart.wait`)",
                              format_duration(give_up - monotonic_now())));
      pause_for(retry);
    }
  } catch (const Interrupted&) {
    return interrupted();
  }
}

void RunLoop::collect_outputs(Summary& summary) {
  std::vector<int>& written = record_.state.outputs_written;
  for (const auto& files : summary.written) {
    for (const WrittenFile& file : files) {
      if (std::ranges::count(written, file.output) == 0) written.push_back(file.output);
    }
  }
  std::optional<Finding> problem;
  try {
    problem = fetch_outputs(plan_, summary.written, embedded_agent(), record_);
  } catch (const Interrupted&) {
    if (record_.state.result) leave_on(take_stop_signal());
    is_to_stop_ = take_stop_signal() != 0;
    problem = {.kind = "output-unfetched", .message = "fetching the outputs was interrupted"};
  }
  if (problem && summary.verdict.cause) record_.say({Notice::Level::warning, *problem});
  if (problem && !summary.verdict.cause)
    summary = record_.decide({Outcome::failed, exit_status::kFailed, problem}, summary);
}

void RunLoop::go_on(std::optional<Summary> summary) {
  RunFacts& run = record_.state.run;
  while (summary) {
    is_to_stop_ = take_stop_signal() != 0 || is_to_stop_;
    if (!record_.state.result) forget_detachment();
    const Time safe_at = monotonic_now() + summary->unsafe_for;
    collect_outputs(*summary);
    std::vector<Verdict> verdicts = run.earlier_attempts;
    verdicts.push_back(summary->verdict);
    // Training again would not mend this machine's disk.
    const bool only_unfetched = summary->verdict.cause && summary->verdict.cause->kind == "output-unfetched";
    const RestartChoice choice =
        is_to_stop_ || only_unfetched ? RestartChoice{} : choose_restart(plan_.restart, verdicts);
    if (!choice.reason.empty()) record_.say("no restart: " + choice.reason);
    if (!choice.restarts) conclude(std::move(*summary));

    forget_detachment();
    run.length = record_.now();
    replace_file(record_.directory.path() + attempt_file(run.attempts - 1), report_json(run, *summary));
    run.earlier_attempts = std::move(verdicts);
    record_.state.warnings.insert(record_.state.warnings.end(), summary->warnings.begin(),
                                  summary->warnings.end());
    const Duration pause = std::max(choice.pause, safe_at - monotonic_now());
    record_.say(fmt::format(
        "restart {} of {}{}{}", run.attempts++, plan_.restart.most,
        pause > 0ms ? " in " + format_duration(pause) : "",
        pause > choice.pause ? ", when a host that is cut off will have stopped its workers" : ""));
    summary = attempt(pause);
  }
  record_.say(
      fmt::format("detached; `tpurun attach {}` gives its logs, its outputs and its exit status", run.id));
  console_.print_to_stdout(run.id + "\n");
  leave(0);
}

void RunLoop::conclude(Summary summary) {
  RunFacts& run = record_.state.run;
  const std::vector<Finding> own_warnings = summary.warnings;
  const auto write_report = [&] {
    run.length = is_taken_up_ ? record_.state.origin + summary.verdict.at : record_.now();
    summary.warnings = record_.state.warnings;
    summary.warnings.insert(summary.warnings.end(), own_warnings.begin(), own_warnings.end());
    const std::string report = report_json(run, summary);
    if (const std::string path = record_.directory.path() + run_file::kReport; !replace_file(path, report))
      console_.error("cannot write " + path + ": " + error_text(errno));
    return report;
  };
  record_.directory.release_reserve();
  std::string report = write_report();
  forget_detachment();
  std::optional<Finding> failure;
  try {
    failure = run_hook("after", plan_.hooks.after, hook_variables(&summary.verdict, run_file::kReport), plan_,
                       record_);
  } catch (const Interrupted&) {
    failure = {.kind = "hook", .message = "`hooks.after` was interrupted"};
  }
  if (failure) {
    record_.say({Notice::Level::warning, *failure});
    report = write_report();
  }
  if (report_file_) report_file_->write(report, console_);
  if (junit_file_) junit_file_->write(junit_xml(run, summary), console_);
  if (environment_value("GITHUB_ACTIONS") == "true") console_.say(github_annotations(run, summary));
  const int exit_code = only_stops_ ? 0 : summary.verdict.exit_code;
  exit_on_signals(exit_code);
  if (run.attempts > 1) summary.verdict.at = run.length;
  console_.close(summary.verdict);
  _exit(exit_code);
}

void RunLoop::forget_detachment() {
  record_.state.result.reset();
  unlink((record_.directory.path() + run_file::kDetached).c_str());
}

void RunLoop::leave(int exit_code) {
  exit_on_signals(exit_code);
  console_.close(std::nullopt);
  _exit(exit_code);
}

}  // namespace tpurun
