#include "launcher/supervisor/supervisor.h"

#include <fmt/core.h>

#include <span>
#include <utility>

#include "base/overloaded.h"
#include "launcher/protocol/preparation.h"
#include "launcher/supervisor/policies.h"

namespace tpurun {

using namespace supervision;

Supervisor::Supervisor(const Plan& plan, std::string run_id) : job_(plan) {
  job_.layout.run_id = std::move(run_id);
}

void Supervisor::observe(const Event& event, Time now) {
  job_.now = now;
  std::visit(Overloaded{[&](const FromAgent& e) { observe_report(job_, e.host, e.report); },
                        [&](const LinkChanged& e) { observe_link(e); },
                        [&](const WasAway& e) { observe_absence(e); },
                        [&](const Signalled& e) { on_signal(job_, e.signal); },
                        [&](const CloudAnswered& e) { on_cloud_answer(job_, e); }},
             event);
}

Actions Supervisor::decide(Time now) {
  job_.now = now;
  job_.wake.reset();
  discount_unheard_time(job_);
  if (job_.phase >= Phase::serving && !job_.verdict) watch_for_failure(job_);
  const auto is_sound = [this] { return is_running() && !job_.failing_since; };
  if (is_sound()) watch_devices(job_);
  // In order of precedence. None of them can tell idleness from a host that is not being heard.
  for (const auto policy : {watch_for_finish, watch_for_mesh_wait, watch_for_hung_shutdown, watch_rendezvous,
                            watch_waits, watch_for_stall}) {
    if (is_sound() && !job_.unheard_since) policy(job_);
  }
  if (job_.phase <= Phase::running) watch_for_interruption(job_);
  if (job_.phase < Phase::running) advance_startup(job_);
  settle_store(job_);
  settle_groups(job_);
  answer_glances(job_);
  awaits_cloud(job_);
  advance_stopping(job_);
  return std::exchange(job_.actions, {});
}

bool Supervisor::runs_on(TaskId task, int host) const { return job_.runs_on(task, host); }

void Supervisor::observe_link(const LinkChanged& change) {
  HostState& host = job_.host(change.host);
  if (is_over(host.link)) return;
  const std::string& name = job_.host_name(change.host);
  const LinkState before = std::exchange(host.link, change.state);
  if (before == LinkState::quiet && change.state == LinkState::up) keep_evidence_fresh(job_, change.host);
  if (is_over(change.state)) {
    const bool expected = change.state == LinkState::closed && job_.phase >= Phase::closing;
    if (!expected && !host.trouble)
      host.trouble = {change.kind, change.reason.empty() ? "its agent has exited" : change.reason,
                      change.hint};
  } else if (before == LinkState::dialing) {
    host.got_on_at = job_.now;
    job_.send(change.host, preparation_for(job_.plan, static_cast<size_t>(change.host), job_.layout.run_id));
    job_.say(Notice::Level::detail,
             fmt::format("reached {} {} after {}", name, change.reason, format_duration(job_.now)));
  } else if (job_.phase < Phase::closing && change.kind != kHandingOver) {
    job_.say(Notice::Level::info, change.state == LinkState::up
                                      ? name + " is back"
                                      : fmt::format("{}: {}; redialling", name, change.reason));
  }
}

void Supervisor::observe_absence(const WasAway& away) {
  job_.longest_absence = std::max(job_.longest_absence, away.length);
  job_.say(Notice::Level::info, "tpurun was away for " + format_duration(away.length));
}

Duration Supervisor::unsafe_for() const {
  // Where Google has taken the TPU away, nothing runs on it.
  if (job_.tasks.empty() || !job_.verdict || job_.may_checkpoint) return 0ms;
  Duration longest{};
  for (const HostState& host : job_.hosts) {
    if (host.link != LinkState::lost) continue;
    // An agent that takes no more calls is dead or is stopping its workers.
    const bool has_answered = host.trouble && host.trouble->kind == kAgentGone;
    longest = std::max(longest, has_answered ? job_.plan.timeouts.kill : stopping_lease(job_.plan));
  }
  return longest;
}

Summary Supervisor::summary() const {
  Summary summary{job_.verdict.value_or(Verdict{}), job_.warnings};
  summary.unsafe_for = unsafe_for();
  for (const HostState& host : job_.hosts) summary.written.push_back(host.written);
  for (const TaskState& worker : job_.workers()) {
    RankSummary rank{worker.id, job_.host_name(worker.host)};
    if (worker.exit) rank.status = worker.exit->status;
    rank.device = device_of(job_, worker);
    if (worker.backend) rank.process_index = worker.backend->what.process_index;
    if (worker.blamed) {
      rank.state = RankState::failed;
      if (!worker.exited_badly()) rank.status = worker.blamed;
    } else if (worker.exited_ok()) {
      rank.state = RankState::succeeded;
    } else if (worker.exited_badly()) {
      rank.state = RankState::failed;
    } else if (worker.launched) {
      const bool lost = worker.exit ? worker.lost : job_.host(worker.host).link == LinkState::lost;
      rank.state = lost ? RankState::lost : RankState::stopped;
    }
    summary.ranks.push_back(std::move(rank));
  }
  // Before the layout is known, the plan tells the ranks as far as it can.
  for (const Host& host : job_.tasks.empty() ? std::span(job_.plan.hosts) : std::span<const Host>()) {
    if (host.slots.per != Slots::Per::host) break;
    const int workers =
        job_.plan.workers_on(static_cast<size_t>(&host - job_.plan.hosts.data()), host.slots.count);
    for (int i = 0; i < workers; ++i)
      summary.ranks.push_back({static_cast<int>(summary.ranks.size()), host.name});
  }
  return summary;
}

}  // namespace tpurun
