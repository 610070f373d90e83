#include "launcher/supervisor/job.h"

#include <fmt/core.h>

namespace tpurun::supervision {

std::string Job::name_of(const TaskState& task) const {
  return fmt::format("rank {} on {}", task.id, host_name(task.host));
}

Finding Job::finding(std::string kind, const TaskState& task, std::string message, std::string hint) const {
  return {std::move(kind), task.id, host_name(task.host), std::move(message), std::move(hint)};
}

bool Job::due(Time time) {
  if (time > now && (!wake || time < *wake)) wake = time;
  return time <= now;
}

void Job::enter(Phase next) {
  phase = next;
  phase_began = now;
}

void Job::send(int host_index, Order order) {
  if (!is_over(host(host_index).link)) actions.emplace_back(Send{host_index, std::move(order)});
}

void Job::say(Notice::Level level, std::string message) {
  actions.emplace_back(Notice{level, {.message = std::move(message)}});
}

void Job::warn(Finding finding) {
  warnings.push_back(finding);
  actions.emplace_back(Notice{Notice::Level::warning, std::move(finding)});
}

void Job::decide(Outcome outcome, int exit_code, std::optional<Finding> cause) {
  if (verdict) return;
  verdict = Verdict{outcome, exit_code, std::move(cause), now};
  actions.emplace_back(Decided{*verdict});
}

}  // namespace tpurun::supervision
