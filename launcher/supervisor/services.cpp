// Services are ready before any worker starts. One that dies is a failure like a worker's.
#include <fmt/core.h>

#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {

void launch_services(Job& job, Clerk& clerk) {
  for (const Service& service : job.plan.services) {
    for (const int host : service.hosts) {
      const auto id = static_cast<TaskId>(job.tasks.size());
      job.tasks.push_back({.id = id, .host = host, .service = &service, .launched = true});
      const Start order{.task = id,
                        .command = service.command,
                        .is_service = true,
                        .awaited_line = service.ready_line,
                        .own_port = service.ready_port,
                        .service = service.name};
      clerk.act(Launch{host, order});
    }
  }
}

Findings await_services(const Job& job, Clerk& clerk) {
  for (const TaskState& task : std::span(job.tasks).subspan(job.workers().size())) {
    const Service& service = *task.service;
    if ((service.ready_port == 0 && service.ready_line.empty()) || task.reached(Milestone::Kind::awaited))
      continue;
    const std::string sign = service.ready_port != 0 ? fmt::format("open port {}", service.ready_port)
                                                     : fmt::format("print `{}`", service.ready_line);
    if (clerk.due(job.phase_began + 2s) && clerk.first_time("awaiting " + service.name)) {
      clerk.say(fmt::format("waiting for {} to {}", job.name_of(task), sign));
    }
    const Duration patience = job.plan.timeouts.stall.value_or(kNever);
    if (!clerk.due(job.phase_began + patience)) return {.is_pending = true};
    const std::string message =
        fmt::format("{} did not {} within {}", job.name_of(task), sign, format_duration(patience));
    return found(Outcome::stalled, job.finding(Problem::service, task, message,
                                               "check its `ready`, or raise `timeouts.stall`"));
  }
  return {};
}

}  // namespace tpurun::supervision
