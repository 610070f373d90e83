// The last step of a success, once the workers have gone: every declared output must have been written in
// this run, on some host.
#include <fmt/core.h>

#include "launcher/diagnosis/evidence.h"
#include "launcher/supervisor/policies/shared.h"

namespace tpurun::supervision {
namespace {

/// Scripts test the status of a `sys.exit` on purpose, so one only counts where a pipe or `&` may hide it.
const PythonEnded* find_failure_passed_over(const Job& job, const TaskState& worker) {
  if (worker.python_failure && worker.python_failure->what.own) return nullptr;
  const bool last_is_piped = worker.exit && !worker.exit->piped_crash.empty();
  for (const auto& failure : worker.child_errors) {
    const bool is_piped = last_is_piped && &failure == &worker.child_errors.back();
    if ((failure.what.crashed || failure.what.in_background || is_piped) && !is_excused(job, worker, failure))
      return &failure.what;
  }
  return nullptr;
}

void warn_of_crashes_passed_over(const Job& job, Clerk& clerk) {
  Ranks ranks;
  std::optional<Finding> warning;
  for (const TaskState& worker : job.workers()) {
    const PythonEnded* failure = find_failure_passed_over(job, worker);
    if (failure == nullptr) continue;
    ranks.push_back(worker.rank());
    if (warning) continue;
    const std::string cure =
        failure->is_handled ? "have the script exit with that status"
        : failure->in_background
            ? "`wait` for each pid by itself under `set -e`; a bare `wait` always gives 0"
            : "put `set -eo pipefail` in the script";
    warning = job.finding(Problem::crash_passed_over, worker,
                          fmt::format("{} went on after a Python had {}: {}", job.name_of(worker),
                                      failure->crashed ? "crashed" : "failed", headline_of(failure->error)),
                          "if that should have failed the job, " + cure);
  }
  if (!warning) return;
  if (ranks.size() > 1) warning->notes.push_back("this happened on " + name_ranks(ranks));
  clerk.warn(*warning);
}

const char* describe(FileState state) {
  if (state == FileState::missing) return "is missing";
  if (state == FileState::unfinished) return "is unfinished, since its writer was cut short";
  if (state == FileState::open) return "was still open for writing";
  return "is older than this run, or an earlier attempt has left it unfinished";
}

class ResultsPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    if (job.plan.provider().signals_job && !clerk.due(job.phase_began + kSchedulerSignalLag))
      return {.is_pending = true};
    if (!job.plan.outputs.empty()) {
      const Answers* answers = clerk.consult(Ask::For::declared_files, job.emptied_at.value_or(job.now));
      if (answers == nullptr) return {.is_pending = true};
      if (auto problem = check_outputs(job, *answers)) return found(Outcome::failed, std::move(*problem));
    }
    if (auto problem = check_device_use(job, clerk)) return found(Outcome::failed, std::move(*problem));
    warn_of_crashes_passed_over(job, clerk);
    warn_if_never_met(job, clerk);
    warn_of_unserved_mpi(job, clerk);
    return {};
  }
};

}  // namespace

std::optional<Finding> check_outputs(const Job& job, const Answers& answers) {
  Strings problems;
  std::string hint = "the job must write each of `outputs`, relative to its work folder, on some host";
  for (size_t i = 0; i < job.plan.outputs.size(); ++i) {
    FileState state = FileState::missing;
    for (const Answer& answer : answers)
      state = std::max(state, i < answer.outputs.size() ? answer.outputs[i] : FileState::missing);
    const bool was_written_earlier = has(job.plan.outputs_written_earlier, static_cast<int>(i));
    if (state == FileState::written || (state == FileState::stale && was_written_earlier)) continue;
    if (state == FileState::stale && job.plan.has_checkpoints())
      hint =
          "if the job has resumed a run that had finished, --fresh trains anew, and `tpurun fetch PATH` "
          "brings the old file";
    problems.push_back(fmt::format("the output {} {}", job.plan.outputs[i].pattern, describe(state)));
  }
  if (problems.empty()) return std::nullopt;
  return Finding{.kind = Problem::output_missing, .message = join(problems, "; "), .hint = hint};
}

PolicyPtr results_policy() { return std::make_unique<ResultsPolicy>(); }

}  // namespace tpurun::supervision
