// Services are ready before any worker starts. One that dies is a failure like a worker's.
#include <fmt/core.h>

#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {

void launch_services(Job& job) {
  for (const Service& service : job.plan.services) {
    for (const int host : service.hosts) {
      const auto id = static_cast<TaskId>(job.tasks.size());
      job.tasks.push_back({.id = id, .host = host, .service = &service, .launched = true});
      const Start order{.task = id,
                        .command = service.command,
                        .is_service = true,
                        .awaited_line = service.ready_line,
                        .own_port = service.ready_port};
      job.actions.emplace_back(Launch{host, order, service.name});
    }
  }
}

bool services_ready(Job& job) {
  for (const TaskState& task : job.services()) {
    const Service& service = *task.service;
    if ((service.ready_port == 0 && service.ready_line.empty()) || task.reached(Milestone::Kind::awaited))
      continue;
    const std::string sign = service.ready_port != 0 ? fmt::format("open port {}", service.ready_port)
                                                     : fmt::format("print `{}`", service.ready_line);
    if (job.due(job.phase_began + 2s) && job.first_time("awaiting " + service.name)) {
      job.say(Notice::Level::info, fmt::format("waiting for {} to {}", job.name_of(task), sign));
    }
    if (const Duration patience = job.plan.timeouts.stall.value_or(kNever);
        job.due(job.phase_began + patience)) {
      job.end(Outcome::stalled, exit_status::kTimedOut,
              job.finding(
                  "service", task,
                  fmt::format("{} did not {} within {}", job.name_of(task), sign, format_duration(patience)),
                  "check its `ready`, or raise `timeouts.stall`"));
    }
    return false;
  }
  return !job.failing_since;
}

}  // namespace tpurun::supervision
