// The controller after an attempt: fetching its outputs, and running `hooks.after` once that can do no harm.
#include <fmt/core.h>

#include <csignal>

#include "launcher/run/controller.h"
#include "launcher/run/results.h"

namespace tpurun::run {

Step Controller::fetch(Ending ending) {
  const bool would_restart = plan_restart(ending).second.restarts;
  if (would_restart && is_to_stop()) {
    // The run would have outlived that fault, so it is the stop that ends it.
    Fault fault = interruption();
    fault.cause.notes = {"its last attempt had ended: " + ending.verdict.cause().value_or(Finding{}).message};
    ending = decide({.faults = {fault}}, std::move(ending.summary));
  }
  // Such a run has never had the hosts.
  if (ending.verdict.kind() == Problem::output_conflict) state_.owes_hook = false;
  state_.phase = std::max(state_.phase, Phase::fetching);
  state_.ending = ending_ = ending;
  const Summary& summary = ending.summary;
  safe_at_ = now_ + summary.unsafe_for;

  History& history = state_.history;
  Fetch step{files_of(plan_, ending), summary.silent_hosts};
  note_files(history, step.files, summary.recovered, summary.launched_at ? plan_.checkpoints.path : "");
  if (place_ == Place::host) {
    std::ranges::copy_if(step.files, std::back_inserter(history.unfetched), [&](const HostFile& each) {
      const auto output = static_cast<size_t>(each.file.output);
      return output < plan_.outputs.size() && plan_.outputs[output].fetch;
    });
    return restart_or_conclude();
  }
  step.keeps_replaced = ending.verdict.cause() || !history.unfetched.empty();
  step.has_checkpoint = summary.checkpoint || summary.has_saved || history.has_saved();

  step.owes_upload = step.has_checkpoint && !plan_.checkpoints.to.empty() && !summary.is_uploaded;
  step.has_lost_host = !summary.absent.empty() || ending.verdict.outcome() == Outcome::host_lost;
  for (size_t i = 0; i < std::min(summary.written.size(), plan_.hosts.size()); ++i) {
    if (!has(summary.absent, plan_.hosts[i].name)) step.told_hosts.push_back(plan_.hosts[i].name);
  }
  step.is_last = is_last_fetch_ = !would_restart || is_to_stop();
  if (!state_.was_held) step.absent_hosts = summary.absent;
  if (!step.is_last) return step;
  step.earlier = history.unfetched;
  const Outcome outcome = ending.verdict.outcome();
  step.lists_files = (place_ != Place::starter || state_.is_detached) && summary.ranks.empty() &&
                     (outcome == Outcome::host_lost || outcome == Outcome::interrupted);
  step.has_lost_host = step.has_lost_host || has(history.verdicts, Outcome::host_lost, &Verdict::outcome);
  return step;
}

/// Returns whether any of those hosts may yet answer.
bool Controller::note_silences(const Strings& hosts) {
  std::vector<Silence>& silences = state_.silences;
  if (is_last_fetch_) std::erase_if(silences, [&](const Silence& each) { return !has(hosts, each.host); });
  for (const std::string& host : hosts) {
    if (!has(silences, host, &Silence::host)) silences.push_back({host, plan_.timeouts.host, now_});
  }
  for (Silence& each : silences) {
    each.length += now_ - each.noted_at;
    each.noted_at = now_;
  }
  // A machine that its provider has taken does not come back by itself.
  return ending().verdict.outcome() != Outcome::preempted &&
         any_of(silences, [this](const Silence& each) { return each.length < plan_.restart.wait; });
}

Step Controller::on(const Fetched& event) {
  const Ending& own = own_ending();
  const bool may_answer = note_silences(event.silent_hosts);
  const bool is_out_of_reach = event.problem && !event.is_on_hosts && !event.silent_hosts.empty();
  const bool is_unreported_success = state_.is_detached && !state_.verdict && !own.verdict.cause();
  if (is_out_of_reach && is_unreported_success && !is_to_stop() && (may_answer || !state_.owes_hook)) {
    const std::string trouble = fmt::format(
        "the job has succeeded, but {}. {}`tpurun stop` gives its outputs up", event.problem->message,
        state_.owes_hook ? "The machines are still up, since `hooks.after` waits. " : "");
    if (!state_.was_held && state_.owes_hook) notes_.emplace_back(Notify{Notify::Of::unfetched, trouble});
    state_.was_held = true;
    return wait_out(fmt::format("{}; try `tpurun attach {}` later", trouble, run_id_));
  }

  HostFiles& unfetched = state_.history.unfetched;
  if (is_last_fetch_) unfetched.clear();
  append(unfetched, event.missed);
  std::optional<Finding> problem = event.problem;
  if (!problem && !unfetched.empty()) problem = describe_loss(unfetched, run_id_);
  if (problem && own.verdict.cause()) {
    warn(*problem);
  } else if (problem) {
    ending_ = decide({.so_far = own.verdict, .faults = {{Outcome::failed, *problem}}}, own.summary);
  }
  if (!is_last_fetch_) return restart_or_conclude();

  state_.owes_fetch = problem.has_value();
  if (!problem || !state_.owes_hook || state_.gives_up()) return restart_or_conclude();
  if (event.is_on_hosts) return hold("");
  if (!may_answer) return restart_or_conclude();
  return hold(fmt::format("the outputs are here, or their host has been silent for {} (`restart.wait`)",
                          format_duration(plan_.restart.wait)));
}

Step Controller::interrupt_fetch() {
  const Fetch& step = std::get<Fetch>(step_);
  if (step.files.empty() && step.earlier.empty() && !step.owes_upload &&
      !(plan_.checkpoints.here && step.has_checkpoint))
    return step.is_last ? check_hosts() : fetch(own_ending());
  Fault fault = interruption();
  fault.cause.message += " while it fetched the outputs";
  fault.cause.hint = fmt::format("`tpurun fetch {}` goes on where it stopped", run_id_);
  if (const std::optional<Finding>& cause = own_ending().verdict.cause())
    fault.cause.notes.push_back("the job had ended: " + cause->message);
  ending_ = decide({.faults = {fault}}, own_ending().summary);
  state_.owes_fetch = true;
  return state_.owes_hook ? hold("") : conclude();
}

void Controller::report() {
  state_.verdict = ending().verdict;
  notes_.emplace_back(WriteReport{ending()});
}

/// `until` is what the hook waits for, if not just the outputs.
Step Controller::hold(const std::string& until) {
  const std::string message =
      describe_held_hook(run_id_, until) + ". Meanwhile tpurun keeps trying in the background";
  state_.phase = Phase::fetching;
  report();
  if (!state_.was_held) notes_.emplace_back(Notify{Notify::Of::unfetched, message, ending().verdict});
  state_.was_held = true;
  return wait_out(message);
}

Step Controller::check_hosts() {
  if (!state_.owes_hook || place_ == Place::host) return conclude();
  CheckHosts step{.counts_live = state_.verdict.has_value()};
  // The starter runs the hook as the job ends, so no run can have come between.
  const bool is_end_known =
      own_ending().verdict.kind() != Problem::killed && state_.stop != RunRequest::abandon;
  if (place_ != Place::starter) step.since = state_.origin + (is_end_known ? own_ending().verdict.at() : 0ms);
  return step;
}

Step Controller::on(const HostsChecked& event) {
  if (!event.later_run.empty()) state_.later_run = event.later_run;
  if (is_told_to_give_up_ && !event.is_later_live) state_.later_run.clear();
  if (!state_.later_run.empty()) {
    warn({.kind = Problem::hook, .message = describe_skipped_hook(run_id_, state_.later_run)});
  } else if (!event.needed_by.empty() && !state_.gives_up()) {
    return hold(event.needed_by + " no longer needs them");
  }
  return conclude();
}

Step Controller::conclude() {
  report();
  if (state_.phase != Phase::ended) notes_.emplace_back(Notify{Notify::Of::end, {}, ending().verdict});
  state_.phase = Phase::ended;
  state_.trouble.clear();
  if (!state_.owes_hook || !state_.later_run.empty() || place_ == Place::host) return leave();
  // It must still run when the job has used up `timeouts.job`, since it may be what deletes the pod.
  return RunHook{true, plan_.finish.limit, ending().verdict.outcome()};
}

Step Controller::end_after_hook(const HookEnded& event) {
  // A machine that shuts down sends its signal to the hook too, and the hook may die first.
  const auto died_of = [&](int signal) { return event.code == 128 + signal; };
  state_.owes_hook = any_of(std::array{SIGHUP, SIGINT, SIGKILL, SIGTERM}, died_of);
  if (event.how == HookEnded::How::exited && event.code == 0) return leave();
  warn(state_.owes_hook ? Finding{.kind = Problem::hook,
                                  .message = "`hooks.after` was interrupted",
                                  .hint = fmt::format("`tpurun attach {}` runs it again", run_id_)}
                        : describe_hook("after", event, plan_));
  report();
  return leave();
}

}  // namespace tpurun::run
