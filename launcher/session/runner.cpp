#include "launcher/session/runner.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "base/interruption.h"
#include "base/overloaded.h"
#include "launcher/record/stored_plan.h"
#include "launcher/session/fetching.h"
#include "launcher/session/hooks.h"

namespace tpurun {
namespace {

std::string attempt_file(size_t attempt) { return fmt::format("/attempt-{}.json", attempt); }

}  // namespace

Finding cause_of(const std::system_error& error) {
  if (dynamic_cast<const sync::SourceError*>(&error) != nullptr)
    return {.kind = Problem::sync, .message = error.what(), .hint = "leave it out with `sync.exclude`"};
  return {.kind = Problem::system,
          .message = fmt::format("tpurun met an error on this machine: {}", error.what()),
          .hint = "check this machine's limits on open files, processes and memory, and its free disk space"};
}

Departure Runner::run(run::Machine::Purpose purpose) {
  Detachment& state = record_.state;
  run::Machine machine(plan_, record_.directory.id(), purpose,
                       {state.run.earlier_attempts, state.outputs_written, state.hook_time});
  is_taken_up_ = purpose != run::Machine::Purpose::start;
  if (is_taken_up_) {
    plan_.hosts = state.plan.hosts;
    plan_.tpu = state.plan.tpu;
    record_.events.set_origin(state.origin);
  } else {
    replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
  }
  run::Move move = is_taken_up_ ? machine.take_up(state.origin, state.result, record_.now())
                                : machine.start(record_.now());
  while (true) {
    // A follower stores its place when it goes, so it must go before that file is removed.
    if (std::holds_alternative<run::Fetch>(move.step)) follower_.reset();
    for (const run::Note& note : move.notes) write(note);
    if (const auto* leave = std::get_if<run::Leave>(&move.step)) {
      departure_.leave = *leave;
      break;
    }
    const run::Event event = take_or_be_interrupted(move.step);
    move = machine.resume(event, record_.now());
  }
  follower_.reset();
  if (std::optional<Ending>& ending = departure_.leave.ending)
    ending->summary = with_all_warnings(ending->summary);
  return departure_;
}

run::Event Runner::take_or_be_interrupted(const run::Step& step) {
  try {
    return std::visit(Overloaded{[](const run::Leave&) { return run::Event(); },
                                 [this](const auto& other) { return take(other); }},
                      step);
  } catch (const Interrupted&) {
    return run::Interruption{take_stop_signal(), std::ranges::count(take_signals(), run_request::kStop) > 0};
  }
}

run::Event Runner::take(const run::Pause& step) {
  pause_for(step.length);
  return run::Resumed{};
}

run::Event Runner::take(const run::RunHook& step) {
  const size_t attempt = record_.state.run.earlier_attempts.size();
  if (!step.is_after) record_.begin_attempt();
  Strings variables{fmt::format("TPURUN_ATTEMPT={}", attempt), "TPURUN_OUTCOME=", "TPURUN_REPORT="};
  if (step.outcome) {
    variables[1] += outcome_name(*step.outcome);
    variables[2] +=
        record_.directory.path() + (step.is_after ? run_file::kReport : attempt_file(attempt - 1));
  }
  return run_hook(step.is_after ? plan_.hooks.after : plan_.hooks.before_attempt, variables, step.limit,
                  plan_, record_);
}

run::Event Runner::take(const run::Attempt& step) {
  std::optional<Session> session;
  try {
    pause_for(0ms);
    record_.begin_attempt();
    std::variant<Plan, Finding> found = resolver_.find_plan(step.rereads_hosts);
    if (const auto* cause = std::get_if<Finding>(&found)) return run::AttemptBroke{*cause};
    plan_ = std::get<Plan>(std::move(found));
    replace_file(record_.directory.path() + run_file::kSpec, stored_plan_json(plan_));
    plan_.attempt = record_.state.run.attempts - 1;
    plan_.outputs_written_earlier = record_.state.outputs_written;
    plan_.time_spent = step.time_spent;
    record_.begin_attempt();
    std::optional<Ending> ending = session.emplace(plan_, record_, agent_, resolver_.calls_for(plan_)).run();
    if (!ending) return run::HandedOver{};
    return run::AttemptEnded{std::move(*ending), take_stop_signal() != 0};
  } catch (const std::system_error& error) {
    return run::AttemptBroke{cause_of(error), session && session->has_launched()};
  }
}

Follower& Runner::follower() { return follower_ ? *follower_ : follower_.emplace(record_, agent_); }

run::Event Runner::take(const run::Look& step) {
  return follower().look(step.stops ? run_request::kStop : 0);
}

run::Event Runner::take(const run::AskGoogle& /*step*/) { return resolver_.ask_cloud(plan_.tpu); }

run::Event Runner::take(const run::KeepEnding& step) {
  follower().finish(step.ending);
  return run::Resumed{};
}

run::Event Runner::take(const run::Fetch& step) {
  try {
    return run::Fetched{fetch_outputs(plan_, step.written, agent_, record_)};
  } catch (const std::system_error& error) {
    return run::Fetched{
        Finding{.kind = Problem::output_unfetched,
                .message = fmt::format("the outputs could not be fetched: {}", error.what())}};
  }
}

void Runner::write(const run::Note& note) {
  Detachment& state = record_.state;
  const std::string& directory = record_.directory.path();
  std::visit(Overloaded{
                 [&](const Notice& notice) { record_.say(notice); },
                 [&](const Decided& decided) { record_.announce(decided.verdict); },
                 [&](const run::Show& show) { record_.audience.on_verdict(show.verdict); },
                 [&](const run::WriteReport& order) { write_report(order.ending); },
                 [&](const run::History& history) {
                   state.run.earlier_attempts = history.verdicts;
                   state.run.attempts = static_cast<int>(history.verdicts.size()) + 1;
                   state.outputs_written = history.outputs_written;
                   state.hook_time = history.hook_time;
                 },
                 [&](const run::CloseAttempt& order) {
                   const auto& [verdict, summary] = order.ending;
                   state.run.length = record_.now();
                   replace_file(directory + attempt_file(state.run.earlier_attempts.size()),
                                report_json(state.run, verdict, summary));
                   state.warnings.insert(state.warnings.end(), summary.warnings.begin(),
                                         summary.warnings.end());
                 },
                 [&](const run::ForgetDetachment&) {
                   state.result.reset();
                   unlink((directory + run_file::kDetached).c_str());
                 },
             },
             note);
}

Summary Runner::with_all_warnings(Summary summary) const {
  const std::vector<Finding>& earlier = record_.state.warnings;
  summary.warnings.insert(summary.warnings.begin(), earlier.begin(), earlier.end());
  return summary;
}

void Runner::write_report(const Ending& ending) {
  RunFacts& run = record_.state.run;
  run.length = is_taken_up_ ? record_.state.origin + ending.verdict.at() : record_.now();
  record_.directory.release_reserve();
  departure_.report = report_json(run, ending.verdict, with_all_warnings(ending.summary));
  if (const std::string path = record_.directory.path() + run_file::kReport;
      !replace_file(path, departure_.report))
    departure_.errors = {"cannot write " + path + ": " + error_text(errno)};
}

}  // namespace tpurun
