#include "launcher/session/fetch/collecting.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/owner_lock.h"
#include "launcher/record/reading.h"
#include "launcher/run/results.h"
#include "launcher/session/follow/asking.h"

namespace tpurun {
namespace {

/// A file that a live job writes again between the listing and the copy gets this many tries.
constexpr int kTries = 3;

using Key = std::pair<std::string, std::string>;  ///< A host and a name.
using FileMap = std::map<Key, WrittenFile>;

void add(FileMap& map, const HostFiles& files) {
  for (const auto& [host, file] : files) map[{host, file.name}] = file;
}

struct Listing {
  FileMap files;
  std::optional<Finding> problem;
  Strings silent;
};

/// With a `run_id`, only what that run is writing, or was when it lost the host.
Listing list(Visit& visit, const Plan& plan, const Strings& patterns, const std::string& run_id) {
  const auto answers = visit.ask<Listed>([&](size_t) { return ListFiles{plan.workdir, patterns, run_id}; },
                                         plan.timeouts.stall.value_or(kNever));
  Listing listing;
  for (size_t i = 0; i < answers.size(); ++i) {
    const std::string& host = plan.hosts[i].name;
    for (WrittenFile& file : answers[i].value_or(Listed{}).files)
      listing.files[{host, file.name}] = std::move(file);
    if (visit.trouble(i)) listing.silent.push_back(host);
    if (const auto& trouble = visit.trouble(i); trouble && !listing.problem)
      listing.problem = {trouble->kind, std::nullopt, host, fmt::format("{}: {}", host, trouble->reason),
                         trouble->hint};
  }
  return listing;
}

bool is_same(const FileMap& map, const Key& key, const WrittenFile& file) {
  const auto found = map.find(key);
  return found != map.end() && fingerprint(found->second) == fingerprint(file);
}

/// Only the run's record knows which of its files are unfinished, and which have since become another run's.
Listing choose_files(const RunState& state, const Strings& paths, AgentImages agent) {
  Strings patterns = paths;
  for (const DeclaredOutput& output : paths.empty() ? state.plan.outputs : std::vector<DeclaredOutput>{}) {
    if (output.fetch) patterns.push_back(output.pattern);
  }
  if (patterns.empty())
    throw UsageError(
        fmt::format("{} has no `outputs` that are fetched; name a path of its work folder", state.run.id));
  Visit visit(state.plan, agent, Visit::To::workplace);
  const Listing present = list(visit, state.plan, patterns, "");
  Listing chosen = paths.empty() ? list(visit, state.plan, patterns, state.run.id) : present;

  FileMap recorded;
  add(recorded, state.earlier_outputs);
  // A later attempt may have deleted these, as one does with old checkpoints.
  std::erase_if(recorded,
                [&](const auto& entry) { return !is_same(present.files, entry.first, entry.second); });
  add(recorded, state.outputs);
  for (const auto& [key, file] : recorded) {
    const auto names_it = [name = file.name](const std::string& pattern) {
      return is_asked_for(pattern, name);
    };
    const bool is_listed = chosen.files.contains(key);
    if (is_listed ? is_same(chosen.files, key, file)
                  : paths.empty() && std::ranges::any_of(patterns, names_it))
      chosen.files[key] = file;
  }
  return chosen;
}

/// A detached run that has ended, and has not been attached, has its list on the chief.
bool add_detached_result(RunState& state, const std::string& run_directory, AgentImages agent) {
  std::optional<RunState> detached = load_detachment(run_directory);
  if (!detached || (!detached->is_handed_over && signal_owner(run_directory + run_file::kOwner, 0)))
    return false;
  if (!detached->voters.empty()) state.plan.hosts = find_latest_round(*detached, agent).state.plan.hosts;
  if (!detached->result && is_replica_live(*detached, agent) == true) return false;
  const std::optional<Ending> result = detached->result ? detached->result : fetch_result(*detached, agent);

  if (!result) return false;
  std::ranges::move(std::exchange(state.outputs, run::files_of(state.plan, *result)),
                    std::back_inserter(state.earlier_outputs));
  return true;
}

void note_all_fetched(const std::string& run_directory) {
  RunState state = require_state(run_directory);
  if (std::exchange(state.awaits_fetch, false)) save_state(run_directory, state);
}

std::optional<Finding> find_unmatched(const Strings& paths, const FileMap& files, const RunState& state) {
  for (const std::string& path : paths) {
    if (std::ranges::none_of(files, [&](const auto& entry) { return is_asked_for(path, entry.second.name); }))
      return Finding{.kind = Problem::output_missing,
                     .message = fmt::format("no host has a file {} in {}, the work folder of {}", path,
                                            state.plan.workdir.path, state.run.id)};
  }
  if (!files.empty()) return std::nullopt;
  return Finding{.kind = Problem::output_missing,
                 .message = fmt::format("{} has written none of its outputs", state.run.id)};
}

}  // namespace

std::optional<Finding> collect_files(const std::string& run_directory, FetchOptions options,
                                     AgentImages agent, const Say& say) {
  RunState state = require_state(run_directory);
  if (state.plan.hosts.empty()) throw UsageError(fmt::format("{} has not been on any host", state.run.id));
  const bool has_report = read_verdict(run_directory).has_value();
  options.is_live = !has_report && !add_detached_result(state, run_directory, agent);
  for (int tries = 1;; ++tries) {
    const Listing chosen = choose_files(state, options.paths, agent);
    run::Fetch order{.keeps_replaced = true, .is_last = true, .has_lost_host = chosen.problem.has_value()};
    order.silent_hosts = chosen.silent;
    if (options.paths.empty() && !options.is_live) order.earlier = state.unfetched;
    std::erase_if(order.earlier,
                  [&](const HostFile& each) { return chosen.files.contains({each.host, each.file.name}); });
    for (const Host& host : state.plan.hosts) {
      for (auto each = chosen.files.lower_bound({host.name, ""});
           each != chosen.files.end() && each->first.first == host.name; ++each)
        order.files.push_back({host.name, each->second});
    }
    const run::Fetched fetched = fetch_files(state.plan, run_directory, order, agent, say, options);
    // Once the run has ended it is known what a host has written, and that may have come from elsewhere.
    const bool has_all = !options.is_live && options.paths.empty() && !order.files.empty() &&
                         !fetched.problem && fetched.missed.empty();
    if (chosen.problem && !has_all) return chosen.problem;
    if (!fetched.problem && !fetched.missed.empty()) return run::describe_loss(fetched.missed, state.run.id);
    if (!fetched.problem && !options.is_live && options.paths.empty()) note_all_fetched(run_directory);
    if (!fetched.problem) return find_unmatched(options.paths, chosen.files, state);
    if (!options.is_live || tries == kTries) return fetched.problem;
  }
}

}  // namespace tpurun
