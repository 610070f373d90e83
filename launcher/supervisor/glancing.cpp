// `tpurun status` and `tpurun stacks`: a look at the job as it runs. A host that is slow to answer is left
// out.
#include <algorithm>

#include "launcher/diagnosis/stacks.h"
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kPatience = 3s;

}  // namespace

std::vector<TaskAnswer> answers_of(const std::vector<Answer>& answers,
                                   const std::function<bool(TaskId)>& is_wanted) {
  std::vector<TaskAnswer> tasks;
  for (const Answer& answer : answers)
    std::ranges::copy_if(answer.tasks, std::back_inserter(tasks), is_wanted, &TaskAnswer::task);
  std::ranges::sort(tasks, {}, &TaskAnswer::task);
  return tasks;
}

void answer_glances(Job& job) {
  std::erase_if(job.glances, [&](const std::pair<const Ask::For, Time>& request) {
    const auto [what, since] = request;
    const bool has_workers = job.phase == Phase::running || job.phase == Phase::stopping;
    if (has_workers && job.consult(what, since) == nullptr && !job.due(since + kPatience)) return false;
    Glance glance{what};
    if (has_workers)
      glance.workers = answers_of(job.inquiries.at(static_cast<size_t>(what)).answers,
                                  [&](TaskId task) { return task < job.layout.world_size; });
    if (what == Ask::For::stacks) glance.stacks = stack_lines(group_stacks(glance.workers));
    if (const std::optional<Finding> waits = describe_waits(job)) glance.waits = waits->message;
    job.actions.emplace_back(std::move(glance));
    return true;
  });
}

}  // namespace tpurun::supervision
