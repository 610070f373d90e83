#include "launcher/supervisor/job.h"

#include <fmt/core.h>

namespace tpurun::supervision {

std::string Job::name_of(const TaskState& task) const {
  if (task.service != nullptr)
    return fmt::format("the service {} on {}", task.service->name, host_name(task.host));
  return fmt::format("rank {} on {}", number(task.rank()), host_name(task.host));
}

Finding Job::finding(Problem kind, const TaskState& task, std::string message, std::string hint) const {
  return {kind, task.service != nullptr ? std::nullopt : std::optional(task.rank()), host_name(task.host),
          std::move(message), std::move(hint)};
}

}  // namespace tpurun::supervision
