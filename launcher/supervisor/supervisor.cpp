#include "launcher/supervisor/supervisor.h"

#include <fmt/core.h>

#include <span>
#include <utility>

#include "base/overloaded.h"
#include "launcher/supervisor/policies.h"

namespace tpurun {

using namespace supervision;

Supervisor::Supervisor(const Plan& plan, std::string run_id) : job_(plan) {
  job_.layout.run_id = std::move(run_id);
}

void Supervisor::observe(const Event& event, Time now) {
  job_.now = now;
  std::visit(Overloaded{[&](const FromAgent& e) { observe_report(e.host, e.report); },
                        [&](const LinkChanged& e) { observe_link(e); },
                        [&](const Signalled& e) { on_signal(job_, e.signal); }},
             event);
}

Actions Supervisor::decide(Time now) {
  job_.now = now;
  job_.wake.reset();
  if (job_.phase >= Phase::running && !job_.verdict) watch_for_failure(job_);
  if (job_.phase == Phase::running) watch_for_finish(job_);
  if (job_.phase <= Phase::running) watch_for_interruption(job_);
  if (job_.phase < Phase::running) advance_startup(job_);
  advance_stopping(job_);
  return std::exchange(job_.actions, {});
}

bool Supervisor::runs_on(TaskId task, int host) const {
  const auto index = static_cast<size_t>(task);
  return index < job_.tasks.size() && job_.tasks[index].host == host && job_.tasks[index].launched;
}

void Supervisor::observe_report(int host_index, const Report& report) {
  HostState& host = job_.host(host_index);
  const auto about_host = Overloaded{
      [&](const Prepared& prepared) { host.prepared = prepared; },
      [&](const Refused& refused) { host.trouble = refused; },
      [&](const Probed& probed) { host.probed = probed; },
      [&](const Pong&) { --host.unanswered_pings; },
      [&](const Leaving& leaving) { host.trouble = {"host-lost", leaving.reason}; },
      [&](const Bye& bye) {
        if (bye.survivors.empty()) return;
        const std::string& name = job_.host_name(host_index);
        job_.warn({"unkillable", std::nullopt, name,
                   fmt::format("still running on {} after SIGKILL: {}", name, join_some(bye.survivors)),
                   "it belongs to another user, or a device or mount that it uses is stuck; the host may "
                   "need a restart"});
      },
  };
  const auto about_task = Overloaded{
      [&](TaskState& task, const Started& started) { task.pid = started.pid; },
      [&](TaskState&, const Output&) {},
      [&](TaskState& task, const Exited& exited) {
        task.exit = exited;
        task.lost = exited.stopped && host.trouble;
        task.exited_at = job_.now;
      },
      [&](TaskState& task, const Emptied&) { task.empty = true; },
  };
  std::visit(
      [&](const auto& message) {
        if constexpr (requires { message.task; }) {
          if (runs_on(message.task, host_index))
            about_task(job_.tasks[static_cast<size_t>(message.task)], message);
        } else {
          about_host(message);
        }
      },
      report);
}

void Supervisor::observe_link(const LinkChanged& change) {
  HostState& host = job_.host(change.host);
  if (is_over(host.link)) return;
  const std::string& name = job_.host_name(change.host);
  const LinkState before = std::exchange(host.link, change.state);
  if (is_over(change.state)) {
    const bool expected = change.state == LinkState::closed && job_.phase >= Phase::closing;
    if (!expected && !host.trouble)
      host.trouble = {change.kind, change.reason.empty() ? "its agent has exited" : change.reason,
                      change.hint};
  } else if (before == LinkState::dialing) {
    host.linked_at = job_.now;
    prepare_host(job_, change.host);
    job_.say(Notice::Level::detail,
             fmt::format("reached {} {} after {}", name, change.reason, format_duration(job_.now)));
  } else if (job_.phase < Phase::closing) {
    job_.say(Notice::Level::info, change.state == LinkState::up
                                      ? name + " is back"
                                      : fmt::format("{}: {}; redialling", name, change.reason));
  }
}

Summary Supervisor::summary() const {
  Summary summary{job_.verdict.value_or(Verdict{}), job_.warnings};
  for (const TaskState& worker : job_.workers()) {
    RankSummary rank{worker.id, job_.host_name(worker.host)};
    if (worker.exit) rank.status = worker.exit->status;
    if (worker.exited_ok()) {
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
    for (int i = 0; i < host.slots.count; ++i)
      summary.ranks.push_back({static_cast<int>(summary.ranks.size()), host.name});
  }
  return summary;
}

}  // namespace tpurun
