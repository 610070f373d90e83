// Finishing: the job has succeeded when every worker's command has exited 0.
#include <algorithm>

#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {

void watch_for_finish(Job& job) {
  if (std::ranges::all_of(job.workers(), &TaskState::exited_ok)) stop_all(job, job.plan.timeouts.kill);
}

}  // namespace tpurun::supervision
