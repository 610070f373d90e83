// The ways in which the user's spec declares the whole job finished.
#include <fmt/core.h>

#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kFinishFileRetry = 1s;

/// The file must be closed on every host, since they may share the folder.
bool is_finish_file_written(Job& job, Clerk& clerk) {
  if (!job.finish_file_seen || !clerk.due(*job.finish_file_seen)) return false;
  const Answers* answers = clerk.consult(Ask::For::declared_files, *job.finish_file_seen);
  if (answers == nullptr) return false;
  if (std::ranges::max(*answers, {}, &Answer::finish_file).finish_file == FileState::written) return true;
  job.finish_file_seen = job.now + kFinishFileRetry;
  clerk.due(job.now + kFinishFileRetry);
  return false;
}

void declare(Job& job, Clerk& clerk, const std::string& reason, bool is_chiefs_exit) {
  job.declared = {job.now, is_chiefs_exit};
  if (!job.any_worker_runs()) return;
  clerk.say(fmt::format("{}; each other worker is stopped once it has been idle for {}", reason,
                        format_duration(job.plan.finish.linger)));
}

}  // namespace

void note_declaration(Job& job, Clerk& clerk) {
  if (job.declared || job.accepts_only_exits()) return;
  const Finish& finish = job.plan.finish;
  if (finish.when == Finish::When::chief && job.chief && job.worker(*job.chief).exited_ok())
    return declare(job, clerk, "the chief has exited 0", true);
  for (const TaskState& worker : job.workers()) {
    if (worker.reached(Milestone::Kind::awaited))
      return declare(job, clerk, job.name_of(worker) + " has printed the finish line", false);
  }
  if (is_finish_file_written(job, clerk)) declare(job, clerk, finish.file + " has been written", false);
}

}  // namespace tpurun::supervision
