#include "launcher/agent/workers/recipients.h"

#include <map>
#include <set>

namespace tpurun::agent {
namespace {

/// The commands that `shell` waits for, with all below them.
Candidates foreground_of(const Candidate& shell, const Candidates& tree) {
  Candidates found;
  std::set<pid_t> pids;
  for (const Candidate& process : tree) {
    const bool is_command = process.parent == shell.pid && !process.is_in_background;
    if (!is_command && !pids.contains(process.parent)) continue;
    pids.insert(process.pid);
    found.push_back(process);
  }
  return found;
}

}  // namespace

std::vector<pid_t> topmost_handlers(const Candidates& tree) {
  std::vector<pid_t> handlers;
  std::set<pid_t> served;
  for (const Candidate& process : tree) {
    const bool is_served = served.contains(process.parent);
    if (is_served || process.handles) served.insert(process.pid);
    if (!is_served && process.handles) handlers.push_back(process.pid);
  }
  return handlers;
}

Wave next_wave(const Candidates& tree) {
  const std::vector<pid_t> handlers = topmost_handlers(tree);
  if (handlers.empty()) return {mapped(tree, &Candidate::pid)};
  Wave wave;
  std::map<pid_t, const Candidate*> by_pid;
  for (const Candidate& process : tree) by_pid[process.pid] = &process;
  std::set<pid_t> chosen;
  for (const pid_t pid : handlers) {
    const Candidate& handler = *by_pid.at(pid);
    // A script that lived on would begin its next command as soon as the handler had exited.
    for (auto above = by_pid.find(handler.parent); above != by_pid.end();
         above = by_pid.find(above->second->parent)) {
      if (above->second->is_shell) chosen.insert(above->first);
    }
    // A shell only runs its trap of SIGTERM once the command in its foreground has ended.
    const Wave inner =
        handler.is_shell && !handler.has_had_it ? next_wave(foreground_of(handler, tree)) : Wave{};
    chosen.insert(inner.recipients.begin(), inner.recipients.end());
    if (inner.awaited.empty()) {
      wave.awaited.push_back(pid);
      if (!handler.has_had_it) chosen.insert(pid);
      continue;
    }
    // But it runs a trap of EXIT at once, which might upload or delete what is still being saved.
    wave.paused.push_back(pid);
    append(wave.paused, inner.paused);
    append(wave.awaited, inner.awaited);
  }
  for (const Candidate& process : tree) {
    if (chosen.contains(process.pid)) wave.recipients.push_back(process.pid);
  }
  return wave;
}

}  // namespace tpurun::agent
