#include "launcher/supervisor/supervisor.h"

#include <csignal>

#include "base/overloaded.h"
#include "launcher/diagnosis/evidence.h"

#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/process_tree.h"

namespace tpurun {

using namespace supervision;

namespace {

/// Ranks that resume at different steps fail or hang in all kinds of ways.
void hint_at_checkpoints(const Plan& plan, Fault& fault) {
  const bool is_jobs_own = fault.outcome == Outcome::failed || fault.outcome == Outcome::stalled;
  if (!is_jobs_own || plan.attempt == 0 || plan.hosts.size() < 2 || plan.has_checkpoints()) return;
  fault.cause.hint += fault.cause.hint.empty() ? "" : "\n";
  fault.cause.hint +=
      "if the job resumes from a folder that the hosts do not share, name that in `checkpoints`";
}

bool has_lost_only_agent(const HostState& host) {
  return host.trouble && host.trouble->kind == Problem::agent_gone;
}

bool is_taken_away(const Job& job, int host) {
  return job.host(host).metadata.notice != Problem::none ||
         (job.hosts_are_gone && job.fate && job.fate->host == job.host_name(host));
}

/// A line such as "resuming at step 40" may come early, so it only counts where nothing better has.
std::optional<Time> first_step(const Job& job) {
  for (const Milestone::Kind sign : {Milestone::Kind::stepped, Milestone::Kind::counted_step}) {
    Time first = kNever;
    for (const TaskState& worker : job.workers())
      first = std::min(first, worker.reached_at(sign).value_or(kNever));
    if (first != kNever) return first;
  }
  return std::nullopt;
}

bool is_silent(const HostState& host) {
  return host.link == LinkState::lost && host.trouble && !has_lost_only_agent(host);
}

}  // namespace

Supervisor::Supervisor(const Plan& plan, std::string run_id)
    : job_(plan),
      failure_(failure_policy()),
      interruption_(interruption_policy()),
      devices_(devices_policy()),
      results_(results_policy()) {
  job_.layout.run_id = std::move(run_id);
  // Of two faults with the same outcome, the earlier policy's says more.
  for (const auto make : {mesh_policy, shutdown_policy, finishing_policy, leftovers_policy, rendezvous_policy,
                          waiting_policy, hang_policy, stall_policy})
    while_running_.push_back(make());
}

void Supervisor::observe(const Event& event, Time now) {
  job_.now = now;
  std::visit(
      Overloaded{
          [&](const FromAgent& e) {
            const auto* stop = std::get_if<StopAsked>(&e.report);
            stop != nullptr ? observe_request(stop->request) : observe_report(job_, clerk_, e.host, e.report);
          },
          [&](const LinkChanged& e) { observe_link(job_, clerk_, e); },
          [&](const DialProgress& e) { observe_report(job_, clerk_, e.host, Preparing{e.step, e.progress}); },
          [&](const SpareChanged& e) { observe_spare(job_, clerk_, e); },
          [&](const Signalled& e) { observe_signal(e.signal); },
          [&](const Requested& e) { observe_request(e.request); }, [&](const HostFate& e) { job_.fate = e; },
          [&](const WasAway& e) {
            job_.longest_absence = std::max(job_.longest_absence, e.length);
            clerk_.say("tpurun was away for " + format_duration(e.length));
          }},
      event);
}

void Supervisor::observe_signal(int signal) {
  if (signal == SIGUSR1 || signal == SIGUSR2) {
    for (int i = 0; i < job_.host_count() && job_.phase >= Phase::running; ++i)
      clerk_.send(i, Forward{signal});
  } else {
    observe_stop_signal(job_, signal);
  }
}

void Supervisor::observe_request(RunRequest request) {
  if (request == RunRequest::status) status_requests_.add(Ask::For::status, job_.now);
  if (request == RunRequest::stacks) status_requests_.add(Ask::For::stacks, job_.now);
  if (!ends_job(request)) return;
  job_.skips_grace = job_.skips_grace || request == RunRequest::kill;
  job_.stop_requested = job_.stop_requested || !job_.stop_signal;
  observe_stop_signal(job_, SIGTERM);
}

Actions Supervisor::decide(Time now) {
  job_.now = now;
  clerk_.forget_wake();
  discount_unheard_time(job_);
  for (const int host : clerk_.find_mute_hosts())
    job_.host(host).trouble = {Problem::host_lost, "its agent does not answer"};

  if (!job_.verdict) judge_work();
  if (job_.verdict) stop_all(job_, clerk_);
  press_tasks(job_, clerk_);
  if (!job_.verdict && !job_.failing_since && job_.emptied_at) judge_results();

  settle_store(job_, clerk_);
  settle_groups(job_, clerk_);
  const bool is_copying =
      checkpoints_.advance(job_, clerk_) || early_upload_.advance(job_, clerk_, [this] { return summary(); });
  status_requests_.answer(job_, clerk_);
  await_fate(job_, clerk_);
  if (!is_copying) close_links(job_, clerk_);
  clerk_.find_mute_hosts();  // This sets the deadline of a question that was only just put.
  return clerk_.take_actions();
}

void Supervisor::judge_work() {
  if (std::optional<Fault> notice = find_notice(job_)) return submit({.faults = {*std::move(notice)}});
  if (std::optional<Fault> split = checkpoints_.find_split_save(job_))
    return submit({.faults = {*std::move(split)}});
  // The others may only have been waiting for a host that turns out to be silent or lost.
  if (job_.unheard_since || job_.has_lost_host()) settled_.reset();
  if (settled_) return await_stacks(*settled_);
  Case facts;
  Settled settled{.at = job_.now};
  const auto review = [&](const PolicyPtr& policy) {
    Findings findings = policy->review(job_, clerk_);
    append(facts.faults, findings.faults);
    if (findings.awaits_stacks) settled.faults.push_back(findings.awaits_stacks);
    return findings;
  };
  const Findings failure = review(failure_);
  if (failure.is_pending && !job_.failing_since) job_.failing_since = job_.now;
  if (failure.is_hopeless) stop_all(job_, clerk_);

  const bool is_sound = facts.faults.empty() && !job_.failing_since && !find_cancellation(job_);
  std::vector<Dismissal> dismissals;
  if (is_sound && is_running()) devices_->review(job_, clerk_);
  // While a host is silent its workers look idle, so these policies wait until it is heard again.
  if (is_sound && is_running() && !job_.unheard_since) {
    note_declaration(job_, clerk_);
    for (const PolicyPtr& policy : while_running_) append(dismissals, review(policy).dismissals);
    clerk_.due(facts.last_deadline = last_deadline(job_));
  }
  if (facts.faults.empty()) {
    for (const Dismissal& dismissal : dismissals) {
      if (dismiss(dismissal)) settled.faults.clear();
    }
    const auto remains = [](const TaskState& worker) { return worker.running() || worker.has_leftovers(); };
    const bool is_work_over = is_running() && none_of(job_.workers(), remains);
    if (is_sound && is_work_over && !job_.unheard_since) stop_all(job_, clerk_);
  }
  review(interruption_);
  // Start-up waits for a silent host too, or its silence would be blamed on the step that it had reached.
  if (is_sound && facts.faults.empty() && job_.phase < Phase::running && !job_.unheard_since)
    append(facts.faults, startup_.advance(job_, clerk_, checkpoints_).faults);
  submit(facts);
  if (!job_.verdict && !settled.faults.empty()) await_stacks(settled_.emplace(std::move(settled)));
}

/// A Python that is made to dump its own stacks may crash, or fail in an interrupted system call. So nothing
/// that the workers do from here on is a cause.
void Supervisor::await_stacks(const Settled& settled) {
  Case facts{.faults = interruption_->review(job_, clerk_).faults};
  const Answers* stacks = clerk_.consult(Ask::For::last_stacks, settled.at);
  if (stacks == nullptr && facts.faults.empty()) return;
  for (const AwaitsStacks& fault : settled.faults)
    facts.faults.push_back(fault(job_, stacks != nullptr ? *stacks : Answers{}));
  for (Fault& fault : facts.faults) explain_by_pool(job_, fault);
  submit(facts);
}

bool Supervisor::dismiss(const Dismissal& dismissal) {
  std::vector<Standing> standings;
  for (const auto& [rank, evidence, rest] : dismissal.workers) {
    const TaskState& worker = job_.worker(rank);
    const auto works = [is_stuck = evidence == Evidence::mesh_signs](const ProcessView& process) {
      return process.disk_wait || (process.busy && (!is_stuck || !process.polls));
    };
    standings.push_back({rank, evidence, rest, any_of(worker.activity.processes, works)});
    if (worker.kill_at || !Arbiter::accepts(standings.back())) return false;
  }
  for (const Standing& standing : standings) {
    TaskState& worker = job_.task(task_of(standing.rank));
    worker.dismissed = standing;
    stop_task(job_, clerk_, worker);
  }
  if (!dismissal.notice) return true;
  const bool is_warning = dismissal.notice->level == Notice::Level::warning;
  is_warning ? clerk_.warn(dismissal.notice->finding) : clerk_.act(*dismissal.notice);
  return true;
}

void Supervisor::judge_results() {
  // The workers that were only just dismissed have not been judged as such.
  Case facts;
  append(facts.faults, failure_->review(job_, clerk_).faults);
  const Findings results = facts.faults.empty() ? results_->review(job_, clerk_) : Findings{};
  if (results.is_pending) return;
  append(facts.faults, results.faults);
  for (const TaskState& worker : job_.workers())
    facts.workers.push_back(
        worker.dismissed.value_or(Standing{worker.rank(), evidence_of_exit(job_, worker)}));
  submit(facts);
}

void Supervisor::submit(Case facts) {
  for (Fault& fault : facts.faults) {
    hint_at_left_out(job_.plan, fault.cause);
    hint_at_checkpoints(job_.plan, fault);
  }
  const std::optional<Verdict> verdict = Arbiter::weigh(facts, job_.now);
  if (!verdict) return;
  job_.verdict = verdict;
  const auto is_cause = [&](const Fault& fault) { return fault.outcome == verdict->outcome(); };
  if (const Fault* fault = find_first(facts.faults, is_cause)) blamed_ = *fault;
  for (const auto& [id, group] : job_.meetings.groups) name_straggler(job_, clerk_, group);
  // The workers hear why their calls fail before they are stopped. A sound job may still need its
  // collectives.
  if (const auto& cause = verdict->cause(); cause && !may_checkpoint(job_)) {
    job_.meetings.failure = "the call lost its peer: " + cause->message;
    settle_store(job_, clerk_);
    settle_groups(job_, clerk_);
  }
  publish_verdict(job_, clerk_, *verdict);
}

Duration Supervisor::unsafe_for() const {
  if (job_.tasks.empty() || (job_.hosts_are_gone && job_.plan.provider().assigns_seats)) return 0ms;
  Duration longest{};
  for (int i = 0; i < job_.host_count(); ++i) {
    const HostState& host = job_.host(i);
    if (host.link != LinkState::lost || is_taken_away(job_, i)) continue;
    // An agent that takes no more calls is dead or is stopping its workers.
    longest =
        std::max(longest, has_lost_only_agent(host) ? job_.plan.timeouts.kill : host.stopped_by - job_.now);
  }
  return longest;
}

Time Supervisor::faulted_at() const {
  if (!job_.verdict) return job_.now;
  // These are only known for faults once they have lasted for a while.
  const Timeouts& timeouts = job_.plan.timeouts;
  const bool was_silence = job_.verdict->outcome() == Outcome::host_lost && any_of(job_.hosts, is_silent);
  const Problem kind = job_.verdict->kind();
  if (was_silence) return job_.verdict->at() - leases_of(job_.plan).silence();
  if (kind == Problem::collective_timeout) return job_.verdict->at() - timeouts.collective.value_or(0ms);
  return job_.verdict->at() - (kind == Problem::stall ? timeouts.stall.value_or(0ms) : 0ms);
}

Time Supervisor::useful_until() const {
  if (!job_.verdict || !job_.launched_at) return job_.now;
  const bool goes_back = job_.verdict->cause() && job_.plan.has_checkpoints();
  return std::max(goes_back ? checkpoints_.saved_at().value_or(Time{}) : faulted_at(), *job_.launched_at);
}

RankSummary Supervisor::summarise(const TaskState& worker) const {
  RankSummary rank{worker.rank(), job_.host_name(worker.host)};
  if (worker.exit) rank.status = worker.exit->status;
  rank.device = device_of(job_, worker);
  if (worker.backend) rank.process_index = worker.backend->what.process_index;
  if (worker.exited_badly()) {
    rank.state = RankState::failed;
  } else if (blamed_ && blamed_->culprit == worker.id && !job_.hosts_are_gone) {
    rank.state = RankState::failed;
    rank.status = blamed_->status;
  } else if (worker.exited_ok()) {
    rank.state = worker.reached(Milestone::Kind::terminated) ? RankState::stopped : RankState::succeeded;
  } else if (worker.launched) {
    const bool is_lost = worker.exit ? worker.lost : job_.host(worker.host).link == LinkState::lost;
    rank.state = is_lost ? RankState::lost : RankState::stopped;
  }
  return rank;
}

Summary Supervisor::summary() const {
  Summary summary{.warnings = clerk_.warnings(),
                  .unsafe_for = unsafe_for(),
                  .launched_at = job_.launched_at,
                  .useful_until = useful_until()};
  summary.stepped_at = first_step(job_);
  summary.faulted_at = faulted_at();
  checkpoints_.describe(job_, summary);
  for (size_t i = 0; i < job_.spares.size(); ++i) {
    const SpareState& spare = job_.spares[i];
    if (spare.set_up != 0) summary.set_up.push_back(spare.set_up);
    if (spare.is_heard_of ? !spare.inventory : job_.plan.spares[i].is_absent)
      summary.absent.push_back(job_.plan.spares[i].name);
  }
  for (int i = 0; i < job_.host_count(); ++i) {
    const HostState& host = job_.host(i);
    summary.written.push_back(host.written);
    if (is_silent(host)) summary.silent_hosts.push_back(job_.host_name(i));
    if ((host.trouble && !has_lost_only_agent(host)) || is_taken_away(job_, i))
      summary.absent.push_back(job_.host_name(i));
    if (host.prepared) append(summary.recovered, host.prepared->recovered);
    if (host.prepared && host.prepared->set_up != 0) summary.set_up.push_back(host.prepared->set_up);
  }
  for (const TaskState& worker : job_.workers()) summary.ranks.push_back(summarise(worker));
  if (!job_.tasks.empty()) return summary;
  // Before the layout is known, the plan tells the ranks as far as it can.
  for (size_t i = 0; i < job_.plan.hosts.size() && job_.plan.hosts[i].slots.per == Slots::Per::host; ++i) {
    const Host& host = job_.plan.hosts[i];
    for (int local = 0; local < job_.plan.workers_on(i, host.slots.count); ++local)
      summary.ranks.push_back({static_cast<Rank>(summary.ranks.size()), host.name});
  }
  return summary;
}

std::optional<Ending> Supervisor::ending() const {
  if (job_.phase != Phase::over || !job_.verdict) return std::nullopt;
  return Ending{*job_.verdict, summary()};
}

}  // namespace tpurun
