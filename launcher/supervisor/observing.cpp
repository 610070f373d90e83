// Agents' reports go into the job's state. Nothing is decided here.
#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/overloaded.h"
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

void note(Job& /*job*/, TaskState& /*task*/, const Started& /*started*/) {}
void note(Job& /*job*/, TaskState& task, const Emptied& /*emptied*/) { task.empty = true; }
void note(Job& /*job*/, TaskState& task, const Held& held) { task.held = held; }
void note(Job& /*job*/, TaskState& task, const LeftoverFailed& failed) {
  task.leftover_failure = task.leftover_failure.value_or(failed);
}

void note(Job& job, TaskState& /*task*/, const Called& called) { on_called(job, called); }
void note(Job& job, TaskState& task, const MpiCalled& call) { on_mpi_call(job, task, call); }
void note(Job& job, TaskState& task, const ChildFailed& child) { note_failed_child(job, task, child); }
void note(Job& job, TaskState& task, const Opened& opened) { task.opened = {opened, job.now}; }
void note(Job& /*job*/, TaskState& task, const Noise& noise) {
  if (task.noise.size() < 8) task.noise.push_back(noise.fragment);
}

void note(Job& job, TaskState& task, const Backend& backend) {
  // A helper Python that runs JAX alone on the CPU is always its own process 0.
  if (task.backend && backend.platform == "cpu" && backend.process_index == 0) return;
  task.backend = {backend, job.now};
  if (job.plan.tpu.hosts_the_workers() && job.chief == task.id && backend.process_index != 0)
    job.chief.reset();
  if (job.chief) return;
  const auto workers = job.workers();
  const auto zero = std::ranges::find_if(
      workers, [](const TaskState& w) { return w.backend && w.backend->what.process_index == 0; });
  if (zero == workers.end()) return;
  job.chief = zero->id;
  job.actions.emplace_back(NewChief{zero->id});
  job.say(Notice::Level::info, job.name_of(*zero) + " is JAX's process 0, and so the chief");
}

void note(Job& job, TaskState& task, const Exited& exited) {
  task.exit = exited;
  task.exited_at = job.now;
  task.lost = exited.stopped && job.host(task.host).trouble;
}

void note(Job& job, TaskState& task, const PythonEnded& ended) {
  if (task.python_failure && task.python_failure->what.own) return;
  if (ended.code != 0 && !ended.own) note_child_error(job, task, ended);
  (ended.code == 0 ? task.python_success : task.python_failure) = {ended, job.now};
  if (ended.code != 0) task.python_success.reset();
}

void note(Job& job, TaskState& task, const Milestone& milestone) {
  if (!task.reached(milestone.kind)) task.milestones.push_back({milestone.kind, job.now});
  if (milestone.kind == Milestone::Kind::finish_file) job.finish_file_seen = job.now;
}

void note(Job& job, TaskState& task, const Activity& activity) {
  const auto any = [&](auto predicate) { return std::ranges::any_of(activity.processes, predicate); };
  const bool moves =
      activity.printing || activity.beating || any(&ProcessView::busy) || any(&ProcessView::unseen);
  task.motionless.set(!moves && !job.works_out_of_sight(), job.now);
  // A process that is stopped or in disk wait has work before it.
  task.idle.set(!moves && !any(&ProcessView::disk_wait) && !any(&ProcessView::suspended), job.now);
  task.silent.set(!activity.talking, job.now);
  if (activity.beating || task.activity.beating) task.without_heartbeat.set(!activity.beating, job.now);
  task.ever_listened = task.ever_listened || activity.listening;
  task.ever_connected = task.ever_connected || activity.connected;
  if (any(&ProcessView::busy)) task.in_mesh_rendezvous.clear();
  if (activity.after_exit) {
    task.leftovers_idle.set(!any(is_at_work), job.now);
    task.leftovers_have_worked =
        task.leftovers_have_worked || any([](const ProcessView& p) { return p.busy && p.has_worked; });
  }
  task.activity = activity;
  task.ever_unseen = task.ever_unseen || any(&ProcessView::unseen);
  if (!task.worked_since && any(&ProcessView::has_worked)) task.worked_since = job.now;

  const auto hidden = std::ranges::find_if(activity.processes, &ProcessView::unseen);
  if (hidden != activity.processes.end() && !task.exit && !task.kill_at && !job.works_out_of_sight() &&
      job.first_time("unseen " + hidden->name)) {
    job.warn(job.finding(
        "unseen-work", task,
        fmt::format("{} works through `{}`, where tpurun cannot see", job.name_of(task), hidden->name),
        "it never counts as idle meanwhile, and what it starts there may outlive the job"));
  }
}

void note_answer(Job& job, size_t host, const Answer& answer) {
  const auto kind = static_cast<size_t>(answer.what);
  if (kind >= job.inquiries.size() || host >= job.inquiries.at(kind).unanswered.size()) return;
  Inquiry& inquiry = job.inquiries.at(kind);
  inquiry.unanswered[host] = std::max(inquiry.unanswered[host] - 1, 0);
  inquiry.answers[host] = answer;
  if (!answer.outputs.empty()) job.hosts[host].written = std::exchange(inquiry.answers[host].written, {});
  std::erase_if(inquiry.answers[host].tasks,
                [&](const TaskAnswer& task) { return !job.runs_on(task.task, static_cast<int>(host)); });
}

void note_prepared(Job& job, size_t host, const Prepared& prepared) {
  const Slots& slots = job.plan.hosts[host].slots;
  constexpr int kMostDevices = 16384;
  job.hosts[host].prepared = prepared;
  if (slots.per == Slots::Per::host ? prepared.workers != slots.count : prepared.workers > kMostDevices)
    job.hosts[host].trouble = {"protocol", fmt::format("its agent claims {} slots", prepared.workers)};
}

void note_survivors(Job& job, int host, const Strings& survivors) {
  if (survivors.empty()) return;
  const std::string& name = job.host_name(host);
  job.warn({"unkillable", std::nullopt, name,
            fmt::format("still running on {} after SIGKILL: {}", name, join_some(survivors)),
            "it belongs to another user, or a device or mount that it uses is stuck; the host may need a "
            "restart"});
}

}  // namespace

void observe_report(Job& job, int host, const Report& report) {
  HostState& state = job.host(host);
  std::visit(Overloaded{
                 [&](const Prepared& prepared) { note_prepared(job, static_cast<size_t>(host), prepared); },
                 [&](const Refused& refused) { state.trouble = refused; },
                 [&](const Probed& probed) { state.probed = probed; },
                 [&](const Answer& answer) { note_answer(job, static_cast<size_t>(host), answer); },
                 [&](const Leaving& leaving) { state.trouble = {"host-lost", leaving.reason}; },
                 [&](const Cancelled&) { job.cancelled = true; },
                 [&](const Preparing& preparing) {
                   std::tie(state.step, state.progress, state.got_on_at) =
                       std::tie(preparing.step, preparing.progress, job.now);
                 },
                 [&](const Bye& bye) {
                   note_survivors(job, host, bye.survivors);
                   state.written = bye.written;
                 },
                 [&](const auto& other) {
                   if constexpr (requires(TaskState& task) { note(job, task, other); }) {
                     if (job.runs_on(other.task, host))
                       note(job, job.tasks[static_cast<size_t>(other.task)], other);
                   }
                 },
             },
             report);
}

}  // namespace tpurun::supervision
