// The ranks of a launcher such as torchrun. It may start them again, so their failures only explain its own.
#include <fmt/format.h>

#include <csignal>

#include "launcher/supervisor/policies/suspects.h"

namespace tpurun::supervision {
namespace {

/// torchrun gives the other ranks 30 s to obey SIGTERM before it exits.
constexpr Duration kLongestWindDown = 45s;
/// By then a launcher has begun to kill the others.
constexpr Duration kSameRound = 5s;

bool is_launchers_doing(const Timed<ChildFailed>& child, Time earlier_failure) {
  const Duration after = child.at - earlier_failure;
  const int signal = child.what.status.signal;
  return after < kLongestWindDown && (signal == SIGTERM || (signal == SIGKILL && after > kSameRound));
}

Suspect suspect_child(const Job& job, const TaskState& task, const Timed<ChildFailed>& failed) {
  const ChildFailed& child = failed.what;
  const std::string who = fmt::format("runs a launcher whose rank {} (pid {}) ", child.rank, child.pid);
  const auto error = std::ranges::find_if(task.child_errors, [&](const auto& ended) {
    return ended.what.pid == child.pid && ended.what.code < 128;
  });
  if (error != task.child_errors.end()) return suspect_python(job, task, *error, who);
  return suspect(job, task, failed.at, child.status, who + describe_exit({.status = child.status}), "",
                 child.tail);
}

}  // namespace

std::optional<Suspect> find_failed_child(const Job& job, const TaskState& task, Time time) {
  Suspects recent;
  Time earlier_failure = -kNever;
  for (const Timed<ChildFailed>& child : task.failed_children) {
    if (is_launchers_doing(child, earlier_failure)) continue;
    earlier_failure = child.at;
    if (time - child.at <= kLongestWindDown) recent.push_back(suspect_child(job, task, child));
  }
  return recent.empty() ? std::nullopt : std::optional(strongest(recent));
}

}  // namespace tpurun::supervision
