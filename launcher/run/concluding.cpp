// The controller after an attempt: fetching its outputs, and holding `hooks.after` back while the hosts have
// the only copy of one.
#include <fmt/core.h>

#include "launcher/run/controller.h"
#include "launcher/run/results.h"
#include "launcher/supervisor/endings.h"

namespace tpurun::run {

Move Controller::settle(Time origin, Ending ending, Time now) {
  now_ = now;
  origin_ = origin;
  is_kept_ = is_settling_ = true;
  resume_silences();
  ending.summary.silent_hosts.clear();
  return make_move(fetch(std::move(ending)));
}

/// Nobody has listened while no tpurun ran, as when this machine was off.
void Controller::resume_silences() {
  constexpr Duration kBetweenTries = 6min;
  for (Silence& silence : history_.silences)
    silence.noted_at = std::max(silence.noted_at, now_ - kBetweenTries);
}

Step Controller::fetch(Ending ending) {
  if (!is_kept_) notes_.emplace_back(ForgetDetachment{});
  safe_at_ = now_ + ending.summary.unsafe_for;
  Fetch step{files_of(plan_, ending), ending.summary.silent_hosts};
  note_files(history_, step.files, ending.summary.recovered,
             ending.summary.launched_at ? plan_.checkpoints.path : "");
  step.keeps_replaced = ending.verdict.cause() || !history_.unfetched.empty();
  step.has_checkpoint = ending.summary.checkpoint || ending.summary.has_saved || history_.has_saved();
  ending_ = std::move(ending);
  stage_ = Stage::fetching;
  if (purpose_ == Purpose::voter) {
    std::ranges::copy_if(step.files, std::back_inserter(history_.unfetched), [&](const HostFile& each) {
      const auto output = static_cast<size_t>(each.file.output);
      return output < plan_.outputs.size() && plan_.outputs[output].fetch;
    });
    return restart_or_conclude();
  }
  step.is_last = !plan_restart().choice.restarts;
  if (step.is_last) {
    step.earlier = history_.unfetched;
    step.has_lost_host =
        !this->ending().summary.absent.empty() || this->ending().verdict.outcome() == Outcome::host_lost;
    if (!history_.was_held)
      std::ranges::copy(this->ending().summary.absent, std::back_inserter(step.absent_hosts));
  }
  is_last_fetch_ = step.is_last;
  has_files_due_ =
      !step.files.empty() || !step.earlier.empty() || (plan_.checkpoints.here && step.has_checkpoint);
  return step;
}

/// Returns whether any of those hosts may yet answer.
bool Controller::note_silences(const Strings& hosts) {
  std::vector<Silence>& silences = history_.silences;
  if (is_last_fetch_)
    std::erase_if(silences, [&](const Silence& each) { return std::ranges::count(hosts, each.host) == 0; });
  for (const std::string& host : hosts) {
    if (std::ranges::count(silences, host, &Silence::host) == 0)
      silences.push_back({host, plan_.timeouts.host, now_});
  }
  for (Silence& each : silences) each.length += now_ - std::exchange(each.noted_at, now_);
  // A machine that Google has taken does not come back by itself.
  return ending().verdict.outcome() != Outcome::preempted &&
         std::ranges::any_of(silences,
                             [this](const Silence& each) { return each.length < plan_.restart.wait; });
}

Step Controller::on(const Fetched& event) {
  const Ending own = ending();
  const bool may_answer = note_silences(event.silent_hosts);
  const bool gives_up = purpose_ == Purpose::stop && history_.was_held;
  const bool has_hook = !plan_.hooks.after.empty();
  const bool is_out_of_reach = event.problem && !event.is_on_hosts && !event.silent_hosts.empty();
  if (is_out_of_reach && is_kept_ && !is_settling_ && !is_to_stop_ && !own.verdict.cause() &&
      (may_answer || !has_hook)) {
    const std::string trouble = fmt::format(
        "the job has succeeded, but {}. {}`tpurun stop` gives its outputs up", event.problem->message,
        has_hook ? "The machines are still up, since `hooks.after` waits. " : "");
    if (!std::exchange(history_.was_held, true) && has_hook)
      notes_.emplace_back(Notify{Notify::Of::unfetched, trouble});
    notes_.insert(notes_.end(), {history_, StoreDetachment{}});
    return leave_for_later(trouble);
  }
  if (is_last_fetch_) history_.unfetched.clear();
  std::ranges::copy(event.missed, std::back_inserter(history_.unfetched));
  notes_.emplace_back(history_);
  std::optional<Finding> problem = event.problem;
  if (!problem && !history_.unfetched.empty()) problem = describe_loss(history_.unfetched, run_id_);
  if (problem && own.verdict.cause()) {
    warn(*problem);
  } else if (problem) {
    ending_ = decide({.so_far = own.verdict, .faults = {{Outcome::failed, *problem}}}, own.summary);
  }
  if (!is_last_fetch_) return restart_or_conclude();
  is_owed_ = problem.has_value();
  if (has_hook && !gives_up && problem && (event.is_on_hosts || may_answer))
    return hold(
        own, event.is_on_hosts
                 ? ""
                 : fmt::format("the outputs are here, or their host has been silent for {} (`restart.wait`)",
                               format_duration(plan_.restart.wait)));
  if (has_hook && !gives_up && !event.needed_by.empty())
    return hold(own, event.needed_by + " no longer needs them");
  notes_.emplace_back(is_owed_ ? Owe{own} : Owe{});
  return restart_or_conclude();
}

Step Controller::interrupt_fetch(const Interruption& event) {
  if (is_kept_) return leave_as_it_is(event.signal);
  is_to_stop_ = true;
  if (!has_files_due_) return conclude();
  const Ending own = ending();
  Fault fault = interruption_by(event.signal, event.is_request);
  fault.cause.message += " while it fetched the outputs";
  fault.cause.hint = fmt::format("`tpurun fetch {}` goes on where it stopped", run_id_);
  if (const std::optional<Finding>& cause = own.verdict.cause())
    fault.cause.notes.push_back("the job had ended: " + cause->message);
  ending_ = decide({.faults = {fault}}, own.summary);
  if (!plan_.hooks.after.empty()) return hold(own, "");
  notes_.emplace_back(Owe{own});
  return conclude();
}

/// `own` is how the job itself has ended. `until` is what the hook waits for, if not just the outputs.
Step Controller::hold(const Ending& own, const std::string& until) {
  const std::string message =
      describe_held_hook(run_id_, until) + ". Meanwhile tpurun keeps trying in the background";
  const bool is_news = !std::exchange(history_.was_held, true);
  notes_.insert(notes_.end(), {history_, Owe{own, true}, WriteReport{ending()}, ForgetDetachment{}});
  if (is_news) notes_.emplace_back(Notify{Notify::Of::unfetched, message, ending().verdict});
  Leave leave = leave_with_report();
  leave.error = message;
  leave.is_held = true;
  return leave;
}

}  // namespace tpurun::run
