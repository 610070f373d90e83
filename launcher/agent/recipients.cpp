#include "launcher/agent/recipients.h"

#include <algorithm>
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

Round next_round(const Candidates& tree) {
  Round round{.awaited = topmost_handlers(tree)};
  if (round.awaited.empty()) {
    for (const Candidate& process : tree) round.recipients.push_back(process.pid);
    return round;
  }
  std::map<pid_t, const Candidate*> by_pid;
  for (const Candidate& process : tree) by_pid[process.pid] = &process;
  std::set<pid_t> chosen;
  for (const pid_t pid : round.awaited) {
    const Candidate& handler = *by_pid.at(pid);
    // A script that lived on would begin its next command as soon as the handler had exited.
    for (auto above = by_pid.find(handler.parent); above != by_pid.end();
         above = by_pid.find(above->second->parent)) {
      if (above->second->is_shell) chosen.insert(above->first);
    }
    if (handler.has_had_it) continue;
    chosen.insert(pid);
    // A shell only runs its trap once the command in its foreground has ended.
    if (!handler.is_shell) continue;
    const Round inner = next_round(foreground_of(handler, tree));
    chosen.insert(inner.recipients.begin(), inner.recipients.end());
  }
  for (const Candidate& process : tree) {
    if (chosen.contains(process.pid)) round.recipients.push_back(process.pid);
  }
  return round;
}

}  // namespace tpurun::agent
