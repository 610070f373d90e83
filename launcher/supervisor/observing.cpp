// Events become facts. Nothing is decided here.
#include <fmt/core.h>

#include <csignal>
#include <tuple>

#include "base/overloaded.h"
#include "launcher/diagnosis/evidence.h"
#include "launcher/protocol/preparation.h"
#include "launcher/supervisor/process_tree.h"
#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

auto count_pool_tasks(const Activity& activity) {
  return std::ranges::count_if(activity.processes, [](const ProcessView& process) {
    return process.python == Python::child && !process.rests_in_pool;
  });
}

constexpr size_t kMostKept = 64;
/// `timeout` and its like signal the process and then its whole group, which is not a second Ctrl-C.
constexpr Duration kSameSignalWithin = 20ms;

template <class T>
void keep_latest(std::vector<Timed<T>>& latest, const T& item, Time now) {
  if (latest.size() == kMostKept) latest.erase(latest.begin());
  latest.push_back({item, now});
}

/// Takes a report about one task.
struct TaskNotes {
  Job& job;
  Clerk& clerk;
  TaskState& task;

  void note(const Emptied& /*emptied*/) const { task.empty = true; }
  void note(const Held& held) const { task.held = {held, job.now}; }
  void note(const Called& called) const { on_called(job, clerk, called); }
  void note(const MpiCalled& call) const { on_mpi_call(job, clerk, task, call); }
  void note(const ChildFailed& child) const { keep_latest(task.failed_children, child, job.now); }
  void note(const Opened& opened) const { task.opened = {opened, job.now}; }

  void note(const FailingLine& failing) const { task.failing_line = {failing.line, job.now}; }
  void note(const Warmth& warmth) const {
    clerk.say(job.name_of(task) + " " + warmth.text, Notice::Level::detail);
  }
  void note(const Arrivals& arrivals) const { job.pace.note(arrivals, task.host, job.now); }

  void note(Recorded recorded) const {
    if (!job.is_worker(task.id) || recorded.rank < 0 || recorded.rank >= kMostRanks) return;
    RankRecord& record = job.records[{task.id, recorded.rank}];
    recorded.longest_step = std::clamp<Duration>(recorded.longest_step, 0ms, 24h);
    if (recorded.awaited != record.what.awaited)
      record.waiting_since =
          recorded.awaited ? job.now - std::clamp<Duration>(recorded.waited, 0ms, job.now) : kNever;
    record.what = std::move(recorded);
  }

  void note(const DoneEnded& ended) const {
    if (!ended.status.ok()) task.done_failure = {ended, job.now};
  }

  void note(const LeftoverFailed& failed) const {
    if (failed.is_helper) {
      if (clerk.first_time("helper " + failed.name))
        clerk.warn(job.finding(Problem::leftover, task,
                               fmt::format("`{}`, which {} ran beside its main program, {}", failed.name,
                                           job.name_of(task), describe_exit({.status = failed.status})),
                               "if that should fail the job, have the script `wait` for its pid"));
      return;
    }
    const bool is_excusable = task.leftover_failure && task.leftover_failure->what.done == Done::yes;
    if (!task.leftover_failure || is_excusable) task.leftover_failure = {failed, job.now};
  }

  void note(const PoolFailed& failed) const {
    std::erase_if(task.pool_failures, [&](const auto& known) { return known.what.pid == failed.pid; });
    if (!failed.error.empty()) keep_latest(task.pool_failures, failed, job.now);
  }

  void note(const Noise& noise) const {
    if (task.noise.size() < 8) task.noise.push_back(noise.fragment);
  }

  void note(const Backend& backend) const {
    // A helper Python that runs JAX alone on the CPU is always its own process 0.
    if (task.backend && backend.platform == "cpu" && backend.process_index == 0) return;
    task.backend = {backend, job.now};
    if (job.plan.tpu.hosts_the_workers() && job.chief == task.rank() && backend.process_index != 0)
      job.chief.reset();
    if (job.chief) return;
    const auto workers = job.workers();
    const auto zero = std::ranges::find_if(
        workers, [](const TaskState& w) { return w.backend && w.backend->what.process_index == 0; });
    if (zero == workers.end()) return;
    job.chief = zero->rank();
    clerk.act(NewChief{zero->id});
    clerk.say(job.name_of(*zero) + " is JAX's process 0, and so the chief");
  }

  void note(const Exited& exited) const {
    task.exit = exited;
    task.exited_at = job.now;
    task.lost = exited.stopped && job.host(task.host).trouble;
  }

  /// A Python that a signal kills is only missed at the agent's next look. By then its launcher may have told
  /// of it, and another Python may have ended.
  bool is_old_news(const PythonEnded& ended) const {
    return any_of(task.failed_children, [&](const auto& child) {
      const auto is_later = [&](const auto& other) { return other && other->at >= child.at; };
      return child.what.pid == ended.pid && (is_later(task.python_failure) || is_later(task.python_success));
    });
  }

  void note(const PythonEnded& ended) const {
    if (task.python_failure && task.python_failure->what.own) return;
    if (ended.code != 0 && !ended.own) keep_latest(task.child_errors, ended, job.now);
    if (is_old_news(ended)) return;
    (ended.code == 0 ? task.python_success : task.python_failure) = {ended, job.now};
    if (ended.code != 0) task.python_success.reset();
  }

  void note(const Milestone& milestone) const {
    if (!task.reached(milestone.kind)) task.milestones.push_back({milestone.kind, job.now});
    if (milestone.kind == Milestone::Kind::finish_file) job.finish_file_seen = job.now;
    // A command that names torchrun itself has been warned of before the start.
    if (milestone.kind == Milestone::Kind::stands_alone && job.plan.hosts.size() > 1 &&
        !job.plan.launches_on_chief && job.plan.launcher != Launcher::torchrun &&
        clerk.first_time("standalone"))
      clerk.warn({.kind = Problem::launcher_flags,
                  .message = kStandaloneWarning,
                  .hint = "make `torchrun ...` the spec's command, without that flag; tpurun then tells it "
                          "where the hosts meet"});
    if (milestone.kind == Milestone::Kind::lacks_hook && clerk.first_time("no hook"))
      clerk.say(
          job.name_of(task) +
          " runs a Python without tpurun's hook, as under -I or -E. tpurun will miss a crash that a pipe "
          "hides and a SIGTERM from outside, and cannot set up a bare jax.distributed.initialize()");
  }

  void note(const Activity& activity) const {
    const auto any = [&](auto predicate) { return any_of(activity.processes, predicate); };
    const bool shows_work = activity.has_news || activity.beating || any(&ProcessView::unseen);
    const bool moves = shows_work || any(&ProcessView::busy);
    // The end of a pool's task may be what its program has been waiting for.
    if (!task.pool_failures.empty() && count_pool_tasks(activity) < count_pool_tasks(task.activity))
      task.waiting.set(false, job.now);
    task.waiting.set(!shows_work && !any([](const ProcessView& each) { return each.busy && !each.polls; }),
                     job.now);
    task.without_news.set(!activity.has_news && !activity.beating, job.now);
    task.motionless.set(!moves && !job.works_out_of_sight(), job.now);
    // A process that is stopped or in disk wait has work before it.
    task.idle.set(
        !moves && !activity.chatters && !any(&ProcessView::disk_wait) && !any(&ProcessView::suspended),
        job.now);
    task.silent.set(!activity.talking, job.now);
    if (activity.beating || task.activity.beating) task.without_heartbeat.set(!activity.beating, job.now);
    if (activity.after_exit)
      task.leftovers_idle.set(!any(is_at_work) && !activity.has_news && !activity.chatters, job.now);
    task.ever_listened = task.ever_listened || activity.listening;
    task.ever_connected = task.ever_connected || activity.connected;
    task.ever_unseen = task.ever_unseen || any(&ProcessView::unseen);
    if (!task.worked_since && any(&ProcessView::has_worked)) task.worked_since = job.now;
    // The end of its last process is movement, and its exit may be told a moment later.
    if (activity.processes.empty() && !task.activity.processes.empty()) task.seen_at_work = job.now;
    task.activity = activity;
    note_what_is_over();
    warn_of_unseen_work();
  }

  void note_what_is_over() const {
    const Processes& processes = task.activity.processes;
    const bool has_launcher = job.plan.launcher != Launcher::tpurun;
    const auto is_done = [](const ProcessView& process) { return process.done == Done::yes; };
    task.all_done.set(nothing_matters_but(processes, is_done, has_launcher), job.now);
    // A main program that prints its steps is alive, though it may look as if it only waited for a child.
    const auto is_running_program = [](auto& p) { return p.python == Python::program && !p.main_ended; };
    const bool is_program_alive =
        (task.activity.has_news || task.activity.beating) && any_of(processes, is_running_program);
    task.only_shuts_down.set(
        !is_program_alive && nothing_matters_but(processes, &ProcessView::main_ended, has_launcher), job.now);
    if (none_of(processes, &ProcessView::main_ended)) task.held.reset();
  }

  void warn_of_unseen_work() const {
    const Processes& processes = task.activity.processes;
    const ProcessView* hidden = find_first(processes, &ProcessView::unseen);
    if (hidden == nullptr || !task.running() || job.works_out_of_sight()) return;
    if (!clerk.first_time("unseen " + hidden->name)) return;
    clerk.warn(job.finding(
        Problem::unseen_work, task,
        fmt::format("{} works through `{}`, where tpurun cannot see", job.name_of(task), hidden->name),
        "it never counts as idle meanwhile, and what it starts there may outlive the job"));
  }
};

void note_prepared(Job& job, size_t host, const Prepared& prepared) {
  const Slots& slots = job.plan.hosts[host].slots;
  constexpr int kMostDevices = 16384;
  job.hosts[host].prepared = prepared;
  job.hosts[host].folder.moved_at = job.now;
  note_metadata(job, static_cast<int>(host), prepared.metadata);
  if (slots.per == Slots::Per::host ? prepared.workers != slots.count : prepared.workers > kMostDevices)
    job.hosts[host].trouble = {Problem::protocol, fmt::format("its agent claims {} slots", prepared.workers)};
}

void note_bye(Job& job, Clerk& clerk, int host, const Bye& bye) {
  if (bye.written) job.host(host).written = *bye.written;
  if (bye.survivors.empty()) return;
  const std::string& name = job.host_name(host);
  clerk.warn({Problem::unkillable, std::nullopt, name,
              fmt::format("still running on {} after SIGKILL: {}", name, join_some(bye.survivors)),
              "it belongs to another user, or a device or mount that it uses is stuck; the host may need a "
              "restart"});
}

}  // namespace

void observe_report(Job& job, Clerk& clerk, int host, const Report& report) {
  HostState& state = job.host(host);
  std::visit(
      Overloaded{
          [&](const Prepared& prepared) { note_prepared(job, static_cast<size_t>(host), prepared); },
          [&](const Refused& refused) { state.trouble = refused; },
          [&](const Probed& probed) { std::tie(state.probed, state.probed_at) = std::tie(probed, job.now); },
          [&](Answer answer) {
            if (!answer.outputs.empty()) state.written = std::exchange(answer.written, {});
            if (answer.what == Ask::For::glance) note_hidden_work(job, host, answer);
            clerk.hear(host, std::move(answer));
          },
          [&](const Wrote& wrote) { state.written = wrote.files; },
          [&](const Leaving& leaving) { state.trouble = {Problem::host_lost, leaving.reason}; },
          [&](const Metadata& metadata) { note_metadata(job, host, metadata); },
          [&](const Cancelled&) { job.cancelled = true; },
          [&](const FolderView& view) {
            state.folder.view = view;
            job.has_folder_news = true;
          },
          [&](const CheckpointMoves&) { state.folder.moved_at = job.now; },
          [&](const CheckpointDone& done) { state.folder.done = done; },
          [&](const ErrandMoves&) { state.errand_moved_at = job.now; },
          [&](const ErrandDone& done) { state.errand = done; },
          [&](const CachesTaken& taken) { state.caches = taken; },
          [&](const Preparing& preparing) {
            std::tie(state.step, state.progress, state.got_on_at) =
                std::tie(preparing.step, preparing.progress, job.now);
          },
          [&](const Bye& bye) { note_bye(job, clerk, host, bye); },
          [&](const auto& other) {
            if constexpr (requires(TaskNotes notes) { notes.note(other); }) {
              if (job.runs_on(other.task, host)) TaskNotes{job, clerk, job.task(other.task)}.note(other);
            }
          },
      },
      report);
}

void observe_link(Job& job, Clerk& clerk, const LinkChanged& change) {
  HostState& host = job.host(change.host);
  if (is_over(host.link)) return;
  const std::string& name = job.host_name(change.host);
  const LinkState before = std::exchange(host.link, change.state);
  job.is_seen_from_chief = job.is_seen_from_chief || change.is_handover;
  if (before == LinkState::quiet && change.state == LinkState::up) keep_evidence_fresh(job, change.host);
  if (is_over(change.state)) {
    host.stopped_by = job.now + (change.has_parted ? parting_lease(job.plan) : stopping_lease(job.plan));
    const bool is_expected = change.state == LinkState::closed && job.phase >= Phase::closing;
    if (!is_expected && !host.trouble)
      host.trouble = {change.kind == Problem::none ? Problem::agent_gone : change.kind,
                      change.reason.empty() ? "its agent has exited" : change.reason, change.hint};
  } else if (before == LinkState::dialing) {
    host.got_on_at = job.now;
    if (!change.hint.empty() && clerk.first_time("no redial")) clerk.say(name + ": " + change.hint);
    clerk.send(change.host, preparation_for(job.plan, static_cast<size_t>(change.host), job.layout.run_id));
    clerk.say(fmt::format("reached {} {} after {}", name, change.reason, format_duration(job.now)),
              Notice::Level::detail);
  } else if (job.phase < Phase::closing && !change.is_handover) {
    clerk.say(change.state == LinkState::up ? name + " is back"
                                            : fmt::format("{}: {}; redialling", name, change.reason));
  }
}

void observe_spare(Job& job, Clerk& clerk, const SpareChanged& change) {
  const auto index = static_cast<size_t>(change.spare);
  if (index >= job.spares.size() || job.phase >= Phase::closing) return;
  const Host& spare = job.plan.spares[index];
  job.spares[index] = {true, change.inventory, change.set_up};
  if (change.inventory && spare.is_absent) clerk.say(spare.name + " is back, and stands by");
  if (!change.inventory && !spare.is_absent && clerk.first_time("spare " + spare.name))
    clerk.warn({Problem::spare, std::nullopt, spare.name,
                fmt::format("the spare {} is not ready: {}", spare.name, change.trouble)});
}

void observe_stop_signal(Job& job, int signal) {
  const bool is_repeat = job.stop_signal && job.now - job.stop_signal_at < kSameSignalWithin;
  const bool is_stopping = job.stop_signal || job.phase >= Phase::stopping;
  if (signal == SIGINT && !is_repeat && is_stopping) job.hurry = true;
  if (job.stop_signal) return;
  job.stop_signal = signal;
  job.stop_signal_at = job.now;
}

}  // namespace tpurun::supervision
