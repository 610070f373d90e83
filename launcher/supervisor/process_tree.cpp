#include "launcher/supervisor/process_tree.h"

#include <set>

#include "launcher/protocol/programs.h"

namespace tpurun::supervision {
namespace {

Prospect prospect_of_listener(const ProcessView& process) {
  // An ssh that listens is a tunnel or a shared connection. Any other program may be waiting for its server.
  if (process.calls_out) return process.name == "ssh" ? Prospect::daemon : Prospect::work;
  // A training program may serve its status while it sleeps, and the hook tells such a one from a daemon.
  if (process.python == Python::program && !process.main_ended && !process.only_serves)
    return process.is_helper && process.wait == Wait::events ? Prospect::daemon : Prospect::work;
  const bool on_lock = process.wait == Wait::lock && process.python == Python::none;
  return process.wait == Wait::events || on_lock ? Prospect::nothing : Prospect::daemon;
}

/// Without regard to its children.
Prospect prospect_of(const ProcessView& process, const ProcessView* parent) {
  if (process.is_monitor) return Prospect::nothing;
  if (is_at_work(process) || process.engaged || process.suspended) return Prospect::work;
  // Whatever has started a `sleep` goes on with its next command afterwards.
  if (process.name == "sleep")
    return parent != nullptr && parent->name != "sleep" ? Prospect::work : Prospect::nothing;
  if (process.listens) return prospect_of_listener(process);
  if (process.calls_out) return Prospect::work;
  if (programs::is_filter(process.name) || programs::is_key_agent(process.name)) return Prospect::nothing;
  if (process.python == Python::helper) return Prospect::nothing;
  // A main program that is deadlocked has not finished.
  if (process.python == Python::program && !process.main_ended) return Prospect::work;
  if (parent != nullptr && parent->listens && process.wait == Wait::events) return Prospect::daemon;
  return process.cannot_wake ? Prospect::stuck : Prospect::work;
}

std::map<int, const ProcessView*> by_pid(const Processes& processes) {
  std::map<int, const ProcessView*> index;
  for (const ProcessView& process : processes) index[process.pid] = &process;
  return index;
}

bool only_waits_for_children(const ProcessView& process, bool has_launcher) {
  // A launcher such as torchrun sleeps between its looks at its ranks.
  return !is_at_work(process) && (process.wait != Wait::timer || has_launcher);
}

}  // namespace

std::map<int, Prospect> prospects_of(const Processes& processes) {
  std::map<int, const ProcessView*> index = by_pid(processes);
  std::map<int, Prospect> prospects;
  std::map<int, Prospect> of_children;  // The most that any child of this pid may do.
  for (const ProcessView& process : std::views::reverse(processes)) {
    Prospect prospect = prospect_of(process, index[process.parent]);
    // A shell or a wrapper that waits for its children does nothing for as long as they last.
    const auto children = of_children.find(process.pid);
    const bool only_waits = (process.is_shell && prospect == Prospect::stuck) ||
                            (programs::is_wrapper(process.name) && !is_at_work(process));
    if (only_waits && children != of_children.end()) prospect = children->second;
    prospects[process.pid] = prospect;
    // A filter may be about to see the end of its input, and then its shell goes on.
    const Prospect to_parent =
        programs::is_filter(process.name) ? std::max(prospect, Prospect::daemon) : prospect;
    of_children[process.parent] = std::max(of_children[process.parent], to_parent);
  }
  return prospects;
}

bool nothing_matters_but(const Processes& processes, const std::function<bool(const ProcessView&)>& chosen,
                         bool has_launcher) {
  std::set<int> at_or_below;
  for (const ProcessView& process : processes) {
    if (chosen(process) || at_or_below.contains(process.parent)) at_or_below.insert(process.pid);
  }
  if (at_or_below.empty()) return false;
  std::set<int> above;
  for (const ProcessView& process : std::views::reverse(processes)) {
    if (at_or_below.contains(process.pid) || above.contains(process.pid)) above.insert(process.parent);
  }
  const std::map<int, Prospect> prospects = prospects_of(processes);
  return all_of(processes, [&](const ProcessView& process) {
    if (at_or_below.contains(process.pid) || process.rests_in_pool) return true;
    if (above.contains(process.pid)) return only_waits_for_children(process, has_launcher);
    return prospects.at(process.pid) <= Prospect::daemon;
  });
}

}  // namespace tpurun::supervision
