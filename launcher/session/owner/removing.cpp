#include "launcher/session/owner/removing.h"

#include <fmt/core.h>

#include <filesystem>

#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/follow/detached_hosts.h"
#include "launcher/session/owner/rivals.h"

namespace tpurun {
namespace {

using Result = Removal::Result;

/// On a shared disk, the work folder may be where the outputs belong.
bool holds_results(const Plan& plan) {
  const std::string here =
      replace_all(expand_home(plan.workdir.path + "/", environment_value("HOME")), "//", "/");
  return any_of(plan.outputs,
                [&](const DeclaredOutput& output) { return (output.to + "/").starts_with(here); });
}

/// Empty if the work folder holds no output that is nowhere else.
std::string describe_only_copies(const Journal& journal) {
  if (journal.awaits_fetch)
    return fmt::format("its work folder may hold outputs that are not here; `tpurun fetch {}` brings them",
                       journal.run.id);
  const auto link = std::ranges::find(journal.warnings, Problem::link_left_out, &Finding::kind);
  if (link != journal.warnings.end()) return "an output was " + link->message;
  for (const HostFiles* files : {&journal.outputs, &journal.earlier_outputs}) {
    for (const auto& [host, file] : *files) {
      const auto output = static_cast<size_t>(file.output);
      if (output < journal.plan.outputs.size() && !journal.plan.outputs[output].fetch)
        return fmt::format("its work folder on {} holds {}, an output with `fetch: false`", host, file.name);
    }
  }
  return {};
}

/// A scheduler takes its machines back, and ends what runs on them. A pod's disk goes too, but a node's
/// stays.
bool ends_by_itself(const Transport& transport, const std::string& own_folder) {
  return transport.kind == Transport::Kind::pods || (!transport.job.empty() && own_folder.empty());
}

std::map<std::string, std::string> list_workdirs() {
  std::map<std::string, std::string> workdirs;
  for (const std::string& run : list_runs()) {
    const Journal journal = load_journal(run);
    workdirs[journal.run.id] = journal.plan.workdir.path;
  }
  return workdirs;
}

}  // namespace

/// Empty unless the work folder is the run's alone. A later run may have been started in it, to resume.
std::string RunRemover::own_folder(const Journal& journal) {
  const std::string& id = journal.run.id;
  if (!contains(std::filesystem::path(journal.plan.workdir.path).lexically_normal().string(), id) ||
      holds_results(journal.plan))
    return {};
  if (!workdirs_) workdirs_ = list_workdirs();
  const bool is_shared =
      any_of(*workdirs_, [&](const auto& other) { return other.first != id && contains(other.second, id); });
  return is_shared ? "" : journal.plan.workdir.path;
}

Removal RunRemover::clear_hosts(const Journal& journal, const std::string& workdir) {
  Plan plan = with_all_hosts(journal.plan);
  std::erase_if(plan.hosts, [&](const Host& host) { return unreachable_.contains(host.name); });
  HostGroup group(fleet_, plan);
  const auto answers = group.ask<Removed>([&](size_t) { return RemoveRun{journal.run.id, workdir}; });
  Strings troubles;
  for (size_t i = 0; i < answers.size(); ++i) {
    const Removed removed = answers[i].value_or(Removed{});
    if (removed.is_live) return {Result::live};
    if (!removed.error.empty()) troubles.push_back(fmt::format("{}: {}", plan.hosts[i].name, removed.error));
    if (const auto& trouble = group.trouble(i)) unreachable_[plan.hosts[i].name] = trouble->reason;
  }
  for (const Host& host : journal.plan.hosts) {
    if (const auto found = unreachable_.find(host.name); found != unreachable_.end())
      troubles.push_back(fmt::format("{}: {}", host.name, found->second));
  }
  return {troubles.empty() || is_forced_ ? Result::removed : Result::failed, join_some(troubles, 2)};
}

Removal RunRemover::remove(const std::string& run_directory, bool is_abandoned) try {
  std::optional<RunDirectory> directory = RunDirectory::reopen(run_directory);
  Journal journal = load_journal(run_directory);
  const run::State& state = journal.state;
  // Its watcher cannot reach the hosts, so whether the run is live is for --force to say.
  if (!directory && (!is_forced_ || state.trouble.empty()) && !state.verdict) return {Result::live};
  if (directory && state.may_be_on_hosts()) {
    const std::string chief = journal.plan.hosts.at(0).name;
    const run::Sight sight =
        unreachable_.contains(chief) ? run::Sight::unreachable : glance_at(fleet_, journal).seen.sight;
    if (sight == run::Sight::running) return {Result::live};
    if (sight == run::Sight::unreachable) unreachable_.emplace(chief, "it cannot be reached");
    if (sight == run::Sight::unreachable && !is_forced_)
      return {Result::failed, fmt::format("it may be live on {}, which cannot be reached", chief)};
  }
  if (state.owes_hook && !is_forced_)
    return {Result::failed,
            fmt::format("it owes its `hooks.after`, so its machines may still be up; `tpurun attach {0}` "
                        "brings its outputs and runs that, and `tpurun stop {0}` does so without them",
                        journal.run.id)};
  if (!directory) return {state.trouble.empty() ? Result::live : Result::to_abandon};
  if (state.owes_hook && !is_abandoned) return {Result::to_abandon};

  // A run that has ended in order has left nothing but its work folder.
  const std::string workdir = own_folder(journal);
  const std::string only_copies = describe_only_copies(journal);
  if (!workdir.empty() && !is_forced_ && !only_copies.empty()) return {Result::failed, only_copies};
  const bool may_have_leftovers = !state.verdict || !workdir.empty() || is_abandoned;
  Removal removal = may_have_leftovers && !ends_by_itself(journal.plan.transport, workdir)
                        ? clear_hosts(journal, workdir)
                        : Removal{};
  if (removal.result != Result::removed) return removal;
  if (!removal.trouble.empty()) note_settled_run(directory->id());
  if (!unsettled_)
    unsettled_ = without(list_runs(), [](const std::string& run) { return !load_unsettled_journal(run); });
  note_as_later_run(journal, *unsettled_);
  unlink(journal.queue_place.c_str());
  directory->remove();
  if (workdirs_) workdirs_->erase(directory->id());
  return removal;
} catch (const std::system_error& error) {
  return {Result::failed, error.what()};
}

}  // namespace tpurun
