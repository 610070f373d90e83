// What a `done` excuses: the failure of the process that said it, of those below it, and of ancestors that
// only pass its status on. It never speaks for a sibling, or for the next command of a script.

#include "launcher/supervisor/policies/shared.h"

namespace tpurun::supervision {
namespace {

/// An ancestor that fails later than this has a failure of its own.
constexpr Duration kPassedOnWithin = 10s;

/// A Python that only exits with its child's status, or raises because of it, has not failed by itself.
bool is_own_failure(const PythonEnded& python) {
  if (python.done == Done::above) return python.crashed && !python.relays;
  return python.done == Done::no;
}

bool others_failed_since(const TaskState& task, Time since) {
  const auto is_python = [&](const auto& error) { return error.at >= since && is_own_failure(error.what); };
  const auto is_rank = [&](const auto& child) { return child.at >= since && child.what.done == Done::no; };
  return any_of(task.child_errors, is_python) || any_of(task.failed_children, is_rank) ||
         (task.python_failure && is_python(*task.python_failure));
}

/// Whether an ancestor's failure with `code` is only that of a descendant that had said `done`.
bool only_passes_on(const TaskState& task, int code, Time at) {
  if (!task.done_failure) return false;
  const auto& [ended, ended_at] = *task.done_failure;
  if (at < ended_at || at - ended_at > kPassedOnWithin) return false;
  if (others_failed_since(task, ended_at - ended.lifetime)) return false;
  // Python gives a signal as a negative status, and exits with 1 when it raises.
  const bool was_raised = code == 1 && task.python_failure && task.python_failure->what.relays;
  return code == ended.status.as_exit_code() || code == 256 - ended.status.signal || was_raised;
}

}  // namespace

bool is_excused(const Job& job, Done done) { return done == Done::yes && !job.accepts_only_exits(); }

bool is_excused(const Job& job, const TaskState& task, const Timed<PythonEnded>& failure) {
  if (failure.what.done != Done::above) return is_excused(job, failure.what.done);
  return !job.accepts_only_exits() && only_passes_on(task, failure.what.code, failure.at);
}

bool is_exit_excused(const Job& job, const TaskState& task) {
  if (!task.exit) return false;
  if (task.exit->done != Done::above) return is_excused(job, task.exit->done);
  return !job.accepts_only_exits() && !task.exit->has_other_work &&
         only_passes_on(task, task.exit->status.as_exit_code(), task.exited_at);
}

Time done_since(const Job& job, const TaskState& worker) {
  return job.accepts_only_exits() ? kNever : worker.all_done.end(0ms);
}

Evidence evidence_of_exit(const Job& job, const TaskState& worker) {
  if (worker.exited_ok()) return Evidence::exited_0;
  return worker.exited_badly() && is_exit_excused(job, worker) ? Evidence::said_done : Evidence::none;
}

}  // namespace tpurun::supervision
