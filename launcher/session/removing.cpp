#include "launcher/session/removing.h"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/follower.h"

namespace tpurun {
namespace {

using Result = Removal::Result;

/// Empty unless the work folder is the run's alone. On a shared disk it may also be where the outputs belong.
std::string own_folder(const RunState& state) {
  const Plan& plan = state.plan;
  const std::string here = expand_home(plan.workdir.path + "/", environment_value("HOME"));
  const bool holds_results = std::ranges::any_of(plan.outputs, [&](const DeclaredOutput& output) {
    return (output.to + "/").starts_with(replace_all(here, "//", "/"));
  });
  return contains(plan.workdir.path, state.run.id) && !holds_results ? plan.workdir.path : "";
}

}  // namespace

Removal RunRemover::clear_hosts(const RunState& state) {
  Plan plan = state.plan;
  std::erase_if(plan.hosts, [&](const Host& host) { return unreachable_.contains(host.name); });
  Visit visit(plan, agent_);
  const auto answers = visit.ask<Removed>([&](size_t) { return RemoveRun{state.run.id, own_folder(state)}; },
                                          plan.timeouts.stall.value_or(kNever));
  Strings troubles;
  for (size_t i = 0; i < answers.size(); ++i) {
    const Removed removed = answers[i].value_or(Removed{});
    if (removed.is_live) return {Result::live};
    if (!removed.error.empty()) troubles.push_back(fmt::format("{}: {}", plan.hosts[i].name, removed.error));
    if (const auto& trouble = visit.trouble(i)) unreachable_[plan.hosts[i].name] = trouble->reason;
  }
  for (const Host& host : state.plan.hosts) {
    if (const auto found = unreachable_.find(host.name); found != unreachable_.end())
      troubles.push_back(fmt::format("{}: {}", host.name, found->second));
  }
  return {troubles.empty() || is_forced_ ? Result::removed : Result::failed, join_some(troubles, 2)};
}

Removal RunRemover::remove(const std::string& run_directory) try {
  std::optional<RunDirectory> directory = RunDirectory::reopen(run_directory);
  if (!directory) return {Result::live};
  const std::optional<Verdict> verdict = read_verdict(run_directory);
  const std::optional<RunState> detached = verdict ? std::nullopt : load_detachment(run_directory);
  if (detached) {
    const std::string& chief = detached->plan.hosts.at(0).name;
    const std::optional<bool> is_live =
        unreachable_.contains(chief) ? std::nullopt : is_deputy_live(*detached, agent_);
    if (is_live == true) return {Result::live};
    if (!is_live) unreachable_.emplace(chief, "it cannot be reached");
    if (!is_live && !is_forced_)
      return {Result::failed, fmt::format("it may be live on {}, which cannot be reached", chief)};
  }
  // A run that has ended in order has left nothing but its work folder.
  const std::optional<RunState> state = detached ? detached : load_state(run_directory);
  const bool has_remains = state && (!verdict || !own_folder(*state).empty());
  Removal removal = has_remains ? clear_hosts(*state) : Removal{};
  if (removal.result == Result::removed) directory->remove();
  return removal;
} catch (const std::system_error& error) {
  return {Result::failed, error.what()};
}

}  // namespace tpurun
