// The last step of a success: every declared output must have been written in this run, on some host.
#include <fmt/core.h>

#include <algorithm>

#include "launcher/diagnosis/evidence.h"
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

void warn_of_crashes_passed_over(Job& job) {
  std::vector<int> ranks;
  std::optional<Finding> warning;
  for (const TaskState& worker : job.workers()) {
    const auto& failure = worker.python_failure;
    const bool piped = worker.exit && !worker.exit->piped_crash.empty();
    if (!failure || failure->what.own || (!failure->what.crashed && !piped)) continue;
    ranks.push_back(worker.id);
    if (warning) continue;
    warning = job.finding("crash-passed-over", worker,
                          fmt::format("{} went on after a Python had crashed: {}", job.name_of(worker),
                                      headline_of(failure->what.error)),
                          "if that should have failed the job, put `set -eo pipefail` in the script");
  }
  if (!warning) return;
  if (ranks.size() > 1) warning->notes.push_back("this happened on " + name_ranks(ranks));
  job.warn(*warning);
}

}  // namespace

std::optional<Finding> check_outputs(const Job& job, const std::vector<Answer>& answers) {
  Strings problems;
  for (size_t i = 0; i < job.plan.outputs.size(); ++i) {
    FileState state = FileState::missing;
    for (const Answer& answer : answers)
      state = std::max(state, i < answer.outputs.size() ? answer.outputs[i] : FileState::missing);
    if (state == FileState::written ||
        (state == FileState::stale &&
         std::ranges::count(job.plan.outputs_written_earlier, static_cast<int>(i)) > 0))
      continue;
    const char* problem = state == FileState::missing ? "is missing"
                          : state == FileState::stale ? "is older than this run"
                                                      : "was still open for writing";
    problems.push_back(fmt::format("the output {} {}", job.plan.outputs[i].pattern, problem));
  }
  if (problems.empty()) return std::nullopt;
  return Finding{.kind = "output-missing",
                 .message = join(problems, "; "),
                 .hint = "the job must write each of `outputs`, relative to its work folder, on some host"};
}

bool conclude_finished_job(Job& job) {
  if (job.cancelled) return end_if_cancelled(job);
  if (job.plan.in_slurm && !job.due(job.phase_began + kSlurmsSignalLag)) return false;
  if (!job.plan.outputs.empty()) {
    const auto* answers =
        job.consult(Ask::For::declared_files, *(job.emptied_at = job.emptied_at.value_or(job.now)));
    if (answers == nullptr && job.stop_signal) watch_for_interruption(job);
    if (answers == nullptr) return job.verdict.has_value();
    if (auto problem = check_outputs(job, *answers)) {
      job.decide(Outcome::failed, exit_status::kFailed, std::move(problem));
      return true;
    }
  }
  if (auto problem = check_device_use(job)) {
    job.decide(Outcome::failed, exit_status::kFailed, std::move(problem));
    return true;
  }
  warn_of_crashes_passed_over(job);
  warn_if_never_met(job);
  warn_of_unserved_mpi(job);
  job.decide(Outcome::succeeded, 0, std::nullopt);
  return true;
}

}  // namespace tpurun::supervision
