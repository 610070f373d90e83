// Each fate as the agent would report it.
#include <csignal>

#include "tests/simulation/world.h"

namespace tpurun::simulation {
namespace {

constexpr int kOwn = 100;

ProcessView python(int pid = kOwn, int parent = 0) {
  return {.pid = pid,
          .parent = parent,
          .name = "python",
          .python = parent == 0 ? Python::program : Python::child};
}
const ProcessView kShell{
    .pid = kOwn, .name = "bash", .is_shell = true, .wait = Wait::child, .cannot_wake = true};
const ProcessView kEnded{.pid = kOwn, .main_ended = true, .python = Python::program};
const ProcessView kWaiter{.pid = kOwn, .python = Python::program, .idle_since_mesh_line = true};

/// A parent with three processes of a pool. The first is `first`, and the others have no task or do not move.
Processes pool(ProcessView first, bool others_rest) {
  Processes processes{python(), std::move(first), python(102, kOwn), python(103, kOwn)};
  processes[1].pid = 101;
  for (size_t i = 1; i < processes.size(); ++i) {
    processes[i].parent = kOwn;
    processes[i].peer_group = 101;
    processes[i].peers_succeeded = others_rest ? 2 : 0;
    processes[i].rests_in_pool = others_rest && i > 1;
  }
  return processes;
}

}  // namespace

void World::after_pause(TaskId task, std::function<void()> step) {
  // Whoever declares a job finished says that no worker pauses for `linger` with work before it.
  const Duration longest = may_be_declared() ? plan.finish.linger / 2 : 200s;
  worker(task).at_work = true;
  at(now + Duration(dice.between(1, static_cast<int>(longest.count()))),
     [this, task, step = std::move(step)] {
       if (worker(task).alive && !worker(task).stopped) step();
     });
}

void World::fail(TaskId task) {
  worker(task).failed = true;
  worker(task).at_work = false;
  echo_all_but(task);
}

void World::meet_fate(TaskId task) {
  Worker& w = worker(task);
  w.at_work = false;
  if (task == TaskId{0} && w.fate != Fate::leaves_on_sigterm) leave_traces();
  if (w.fate <= kLastExiting) return finish_and_exit(task);
  if (w.fate < Fate::fails) return finish_otherwise(task);
  w.fate < Fate::deadlocks ? go_wrong(task) : never_end(task);
}

void World::finish_and_exit(TaskId task) {
  Worker& w = worker(task);
  const auto exit_later = [&] { after_pause(task, [this, task] { exit(task, {}); }); };
  if (w.fate >= Fate::leaves_sleep) exit(task, {}, false);
  switch (w.fate) {
    case Fate::sleeps_then_exits:
      show(task, {python()});
      return exit_later();
    case Fate::rests_after_rendezvous:
      show(task, pool(kWaiter, true), {.mesh_lines = 3});
      return exit_later();
    case Fate::backs_off_in_shutdown:
      report(w.host, PythonEnded{task, kOwn, true});
      show(task, {kEnded});
      return exit_later();
    case Fate::handles_pools_error:
      report(w.host, PoolFailed{task, kOwn, "ValueError", "", true});
      report(w.host, PoolFailed{task, kOwn});
      show(task, pool(python(), true));
      return exit_later();
    case Fate::leaves_sleep:
      return show(task, {{.pid = 101, .name = "sleep", .wait = Wait::timer}});
    case Fate::leaves_listener:
      return show(task, {kShell, {.pid = 101, .parent = kOwn, .wait = Wait::events, .listens = true}});
    case Fate::leaves_stuck_process:
      return show(task, {{.pid = 101, .wait = Wait::lock, .cannot_wake = true}});
    case Fate::leaves_working_leftover:
      show(task, {{.pid = 101, .busy = true}});
      return exit_later();
    case Fate::leaves_delayed_upload:
      show(task, {kShell, dice.one_in(2) ? ProcessView{.pid = 101, .parent = kOwn, .name = "sleep"}
                                         : ProcessView{.pid = 101, .parent = kOwn, .calls_out = true}});
      return exit_later();
    default:
      exit(task, {});
  }
}

void World::finish_otherwise(TaskId task) {
  Worker& w = worker(task);
  switch (w.fate) {
    case Fate::hangs_in_shutdown:
      report(w.host, PythonEnded{task, kOwn, true});
      return show(task, {kEnded});
    case Fate::says_done_and_hangs:
      return show(task, {{.pid = kOwn, .python = Python::program, .done = Done::yes}});
    case Fate::says_done_and_crashes:
      return exit(task, {.status = {.signal = SIGSEGV}, .done = Done::yes});
    case Fate::passes_on_childs_crash_after_done:
      report(w.host, DoneEnded{task, {.signal = SIGSEGV}, 1s});
      return exit(task, {.status = {.code = 139}, .done = Done::above});
    default:
      // A job that waits here before it has saved anything has not finished.
      w.waits_for_mesh = true;
      show(task, w.fate == Fate::waits_for_mesh ? Processes{kWaiter} : pool(kWaiter, true),
           {.mesh_lines = 1});
  }
}

void World::go_wrong(TaskId task) {
  Worker& w = worker(task);
  const int host = w.host;
  const PythonEnded raises{task, 101, false, true, 1, "ValueError"};
  switch (w.fate) {
    case Fate::is_killed:
      exit(task, {.status = {.signal = SIGKILL}});
      break;
    case Fate::raises_and_hangs:
      report(host, PythonEnded{task, kOwn, true, true, 1, "ValueError"});
      show(task, {kEnded});
      break;
    case Fate::aborts_mpi:
      report(host, MpiCalled{task, MpiCalled::Kind::abort, status_of(w.fate)});
      break;
    case Fate::skips_mpi_finalize:
      report(host, MpiCalled{task, MpiCalled::Kind::vanished});
      exit(task, {});
      break;
    case Fate::loses_its_launchers_rank:
      report(host, ChildFailed{task, 101, 0, {.signal = SIGSEGV}});
      at(now + Duration(dice.between(0, 30'000)), [this, task] { exit(task, {.status = {.code = 1}}); });
      break;
    case Fate::sibling_fails_after_done:
      report(host, raises);
      report(host, DoneEnded{task, {.code = dice.between(0, 1)}, 5s});
      exit(task, {.status = {.code = 1}, .done = Done::above});
      break;
    case Fate::next_command_fails_after_done:
    case Fate::leftover_fails:
    case Fate::fails_after_rendezvous:
      return go_wrong_later(task);
    case Fate::pools_task_raises:
      report(host, PoolFailed{task, kOwn, "ValueError", "", true});
      show(task, pool({.rests_in_pool = true}, false));
      break;
    case Fate::leaves_on_sigterm:
      report(host, Milestone{task, Milestone::Kind::terminated});
      exit(task, {});
      w.failed = !is_declared;
      return echo_all_but(task);
    case Fate::leaves_early:
      exit(task, {});
      return echo_all_but(task);
    default:
      exit(task, {.status = {.code = 7}});
  }
  fail(task);
}

void World::go_wrong_later(TaskId task) {
  const int host = worker(task).host;
  const auto fail_later = [&](std::function<void()> step) {
    after_pause(task, [this, task, step = std::move(step)] {
      step();
      fail(task);
    });
  };
  switch (worker(task).fate) {
    case Fate::next_command_fails_after_done:
      report(host, Milestone{task, Milestone::Kind::said_done});
      report(host, DoneEnded{task});
      show(task, {kShell, python(101, kOwn)});
      return fail_later([this, task] { exit(task, {.status = {.code = 1}, .done = Done::above}); });
    case Fate::leftover_fails:
      exit(task, {}, false);
      show(task, {python(101)});
      return fail_later([this, task, host] {
        report(host, LeftoverFailed{task, "python", {.code = 7}});
        exit(task, {});
      });
    default:
      show(task, pool(kWaiter, true), {.mesh_lines = 3});
      return fail_later([this, task] { exit(task, {.status = {.code = 7}}); });
  }
}

void World::never_end(TaskId task) {
  Worker& w = worker(task);
  // Only a declaration can say that an idle worker's work is over.
  w.is_stuck = w.fate != Fate::leaves_endless_work;
  w.at_work = true;
  if (w.fate == Fate::leaves_endless_work) exit(task, {}, false);
  if (w.fate == Fate::spins_in_shutdown) report(w.host, PythonEnded{task, kOwn, true});
  ProcessView process = w.fate == Fate::spins_in_shutdown ? kEnded : python();
  process.busy = !w.is_stuck;
  const bool repeats = w.fate != Fate::deadlocks;
  show(task, {process}, {.talking = repeats, .repeating = repeats});
}

/// The chief saves the model and declares the job finished, as far as the job does either.
void World::leave_traces() {
  has_saved = saves;
  is_declared = !plan.finish.line.empty() || !plan.finish.file.empty();
  if (!plan.finish.line.empty()) report(0, Milestone{TaskId{0}, Milestone::Kind::awaited});
  if (!plan.finish.file.empty()) report(0, Milestone{TaskId{0}, Milestone::Kind::finish_file});
}

}  // namespace tpurun::simulation
