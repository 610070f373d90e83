// Lightning, the Hugging Face Trainer and MaxText answer SIGTERM by saving and exiting 0. If that signal came
// from outside the job, the 0 does not mean that the work is complete.
#include <csignal>

#include "launcher/supervisor/policies/suspects.h"

namespace tpurun::supervision {

std::optional<Suspect> find_termination(const Job& job, const TaskState& task) {
  const std::optional<Time> signalled = task.reached_at(Milestone::Kind::terminated);
  if (!signalled) return std::nullopt;
  // One host's report can overtake another's, so the job must have finished clearly before the signal.
  if (job.declared && job.declared->at + leases_of(job.plan).slack() < *signalled) return std::nullopt;
  const bool has_left = task.dismissed || (task.exit && !task.exit->stopped);
  // A process that the command has left behind may still be saving.
  const bool is_saving = task.has_leftovers() && task.exited_at < *signalled;
  if (!has_left || is_saving) return std::nullopt;
  Finding cause =
      job.finding(Problem::terminated, task,
                  job.name_of(task) + " was sent SIGTERM from outside the job, and left with status 0",
                  "its work is probably incomplete; run the job again, or let `restart` do that");
  return Suspect{Suspect::Order::signal, *signalled, task.id, {}, std::move(cause)};
}

}  // namespace tpurun::supervision
