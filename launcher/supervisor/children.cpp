// The ranks of a launcher such as torchrun. It may start them again, so their failures only explain its own.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "launcher/diagnosis/evidence.h"
#include "launcher/supervisor/policies.h"
#include "launcher/supervisor/suspects.h"

namespace tpurun::supervision {
namespace {

constexpr size_t kMostKept = 64;
/// torchrun gives the other ranks 30 s to obey SIGTERM before it exits.
constexpr Duration kLongestWindDown = 45s;
/// By then a launcher has begun to kill the others.
constexpr Duration kSameRound = 5s;

template <class T>
void keep(std::vector<T>& latest, T item) {
  if (latest.size() == kMostKept) latest.erase(latest.begin());
  latest.push_back(std::move(item));
}

}  // namespace

void note_child_error(Job& job, TaskState& task, const PythonEnded& ended) {
  keep(task.child_errors, {ended, job.now});
}

void note_failed_child(Job& job, TaskState& task, const ChildFailed& child) {
  const bool follows_another =
      !task.failed_children.empty() && job.now - task.failed_children.back().at < kLongestWindDown;
  const bool is_late_kill = follows_another && child.status.signal == SIGKILL &&
                            job.now - task.failed_children.back().at > kSameRound;
  if (is_late_kill || (follows_another && child.status.signal == SIGTERM)) return;

  const std::string who = fmt::format("runs a launcher whose rank {} (pid {}) ", child.rank, child.pid);
  const auto error = std::ranges::find_if(task.child_errors, [&](const auto& ended) {
    return ended.what.pid == child.pid && ended.what.code < 128;
  });
  keep(task.failed_children, error != task.child_errors.end()
                                 ? suspect_python(job, task, *error, who)
                                 : suspect(job, task, job.now, child.status,
                                           who + describe_exit({.status = child.status}), "", child.tail));
}

std::optional<Suspect> find_failed_child(const TaskState& task, Time time) {
  std::vector<Suspect> recent = task.failed_children;
  std::erase_if(recent, [&](const Suspect& child) { return time - child.at > kLongestWindDown; });
  return recent.empty() ? std::nullopt : std::optional(strongest(recent));
}

}  // namespace tpurun::supervision
