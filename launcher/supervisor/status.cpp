// `tpurun status` and `tpurun stacks`: a look at the job as it runs. A host that is slow to answer is left
// out.
#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/policies/tangle.h"
#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {

void StatusRequests::answer(const Job& job, Clerk& clerk) {
  std::erase_if(asked_, [&](const std::pair<const Ask::For, Time>& request) {
    const auto [what, since] = request;
    const Duration patience = what == Ask::For::stacks ? 8s : 3s;
    const bool has_workers = job.phase == Phase::running || job.phase == Phase::stopping;
    if (has_workers && clerk.consult(what, since) == nullptr && !clerk.due(since + patience)) return false;
    LiveStatus status{what};
    if (has_workers)
      status.workers =
          answers_of(clerk.answers_so_far(what), [&](TaskId task) { return job.is_worker(task); });
    if (what == Ask::For::stacks) status.stacks = whole_stack_lines(status.workers);
    if (const std::optional<Finding> waits =
            describe_waits(job, what == Ask::For::stacks ? &clerk.answers_so_far(what) : nullptr))
      status.waits = waits->message;
    status.straggler = describe_straggler(job).value_or(Finding{}).message;
    std::map<std::string, Strings> planned;
    for (int i = 0; i < job.host_count(); ++i) {
      if (const std::string& start = job.host(i).metadata.planned_maintenance; !start.empty())
        planned[start].push_back(job.host_name(i));
    }
    if (!planned.empty())
      status.maintenance = "maintenance of " + join_some(planned.begin()->second) + " is planned for " +
                           planned.begin()->first;
    const Answers& answers = clerk.answers_so_far(what);
    for (size_t host = 0; has_workers && host < answers.size(); ++host) {
      for (const GpuUse& gpu : answers[host].gpus) status.gpus.emplace_back(job.plan.hosts[host].name, gpu);
    }
    clerk.act(std::move(status));
    return true;
  });
}

}  // namespace tpurun::supervision
