// Ranks that have left with 0. That is only a fault once another rank is seen to miss them.
#include <fmt/core.h>

#include "launcher/supervisor/policies/shared.h"

namespace tpurun::supervision {

std::optional<Time> left_at(const TaskState& worker) {
  if (worker.exited_badly()) return std::nullopt;
  // A script may go on after a Python of its own has gone.
  const auto& python = worker.python_success;
  if (python && (python->what.own || worker.exited_ok() || worker.has_process(python->what.pid)))
    return python->at;
  return worker.exited_ok() ? std::optional(worker.exited_at) : std::nullopt;
}

std::optional<Finding> name_leavers(const Job& job, const std::string& consequence) {
  Ranks ranks;
  const TaskState* first = nullptr;
  for (const TaskState& worker : job.workers()) {
    if (!left_at(worker)) continue;
    ranks.push_back(worker.rank());
    if (first == nullptr || left_at(worker) < left_at(*first)) first = &worker;
  }
  if (first == nullptr) return std::nullopt;
  const std::string who = ranks.size() == 1 ? job.name_of(*first) : name_ranks(ranks);
  Finding cause = job.finding(
      Problem::left_early, *first, fmt::format("{} left early, with status 0, {}", who, consequence),
      "every rank must make the same collective calls; look for an early exit, or for "
      "less data on that rank");
  cause.deed = consequence;
  return cause;
}

}  // namespace tpurun::supervision
