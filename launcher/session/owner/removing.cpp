#include "launcher/session/owner/removing.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/follow/asking.h"

namespace tpurun {
namespace {

using Result = Removal::Result;

/// On a shared disk, the work folder may be where the outputs belong.
bool holds_results(const Plan& plan) {
  const std::string here =
      replace_all(expand_home(plan.workdir.path + "/", environment_value("HOME")), "//", "/");
  return std::ranges::any_of(
      plan.outputs, [&](const DeclaredOutput& output) { return (output.to + "/").starts_with(here); });
}

/// Empty if the work folder holds no output that is nowhere else.
std::string describe_only_copies(const RunState& state) {
  if (state.awaits_fetch)
    return fmt::format("its work folder may hold outputs that are not here; `tpurun fetch {}` brings them",
                       state.run.id);
  const auto link = std::ranges::find(state.warnings, Problem::link_left_out, &Finding::kind);
  if (link != state.warnings.end()) return "an output was " + link->message;
  for (const HostFiles* files : {&state.outputs, &state.earlier_outputs}) {
    for (const auto& [host, file] : *files) {
      const auto output = static_cast<size_t>(file.output);
      if (output < state.plan.outputs.size() && !state.plan.outputs[output].fetch)
        return fmt::format("its work folder on {} holds {}, an output with `fetch: false`", host, file.name);
    }
  }
  return {};
}

std::map<std::string, std::string> list_workdirs() {
  std::map<std::string, std::string> workdirs;
  for (const std::string& run : list_runs()) {
    if (const std::optional<RunState> state = load_state(run))
      workdirs[state->run.id] = state->plan.workdir.path;
  }
  return workdirs;
}

}  // namespace

/// Empty unless the work folder is the run's alone. A later run may have been started in it, to resume.
std::string RunRemover::own_folder(const RunState& state) {
  const std::string& id = state.run.id;
  if (!contains(std::filesystem::path(state.plan.workdir.path).lexically_normal().string(), id) ||
      holds_results(state.plan))
    return {};
  if (!workdirs_) workdirs_ = list_workdirs();
  const bool is_shared = std::ranges::any_of(
      *workdirs_, [&](const auto& other) { return other.first != id && contains(other.second, id); });
  return is_shared ? "" : state.plan.workdir.path;
}

Removal RunRemover::clear_hosts(const RunState& state, const std::string& workdir) {
  Plan plan = state.plan;
  std::ranges::copy(plan.spares, std::back_inserter(plan.hosts));
  std::erase_if(plan.hosts, [&](const Host& host) { return unreachable_.contains(host.name); });
  Visit visit(plan, agent_);
  const auto answers = visit.ask<Removed>([&](size_t) { return RemoveRun{state.run.id, workdir}; },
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
        unreachable_.contains(chief) ? std::nullopt : is_replica_live(*detached, agent_);
    if (is_live == true) return {Result::live};
    if (!is_live) unreachable_.emplace(chief, "it cannot be reached");
    if (!is_live && !is_forced_)
      return {Result::failed, fmt::format("it may be live on {}, which cannot be reached", chief)};
  }
  if (!is_forced_ && load_debt(run_directory).value_or(RunState{}).owes_hook)
    return {Result::failed, fmt::format("its `hooks.after` waits for its outputs; `tpurun fetch {0}` brings "
                                        "them, and `tpurun stop {0}` gives them up",
                                        directory->id())};
  // A run that has ended in order has left nothing but its work folder.
  const std::optional<RunState> state = detached ? detached : load_state(run_directory);
  const std::string workdir = state ? own_folder(*state) : "";
  const std::string only_copies = describe_only_copies(load_state(run_directory).value_or(RunState{}));
  if (!workdir.empty() && !is_forced_ && !only_copies.empty()) return {Result::failed, only_copies};
  Removal removal = state && (!verdict || !workdir.empty()) ? clear_hosts(*state, workdir) : Removal{};
  if (removal.result != Result::removed) return removal;
  if (!removal.trouble.empty()) note_settled_run(directory->id());
  directory->remove();
  if (workdirs_) workdirs_->erase(directory->id());
  return removal;
} catch (const std::system_error& error) {
  return {Result::failed, error.what()};
}

}  // namespace tpurun
