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

  const std::string who = fmt::format("runs a launcher whose rank {} (pid {})", child.rank, child.pid);
  const auto error = std::ranges::find_if(task.child_errors, [&](const auto& ended) {
    return ended.what.pid == child.pid && ended.what.code < 128;
  });
  if (error == task.child_errors.end()) {
    const std::string what = fmt::format("{} {}", who, describe_exit({.status = child.status}));
    return keep(task.failed_children, suspect(job, task, job.now, child.status, what, "", child.tail));
  }
  const PythonEnded& python = error->what;
  const std::string what =
      fmt::format("{} {} {}", who, python.crashed ? "raised" : "called", headline_of(python.error));
  keep(task.failed_children, suspect(job, task, error->at, {.code = python.code}, what,
                                     python.crashed ? python.error : "", python.tail));
}

std::optional<Suspect> find_failed_child(const TaskState& task, Time time) {
  const Suspect* first = nullptr;
  for (const Suspect& child : task.failed_children) {
    if (time - child.at > kLongestWindDown) continue;
    if (first == nullptr || std::pair(child.order, child.at) < std::pair(first->order, first->at))
      first = &child;
  }
  return first != nullptr ? std::optional(*first) : std::nullopt;
}

}  // namespace tpurun::supervision
