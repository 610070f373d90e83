#include "launcher/session/fetch/fetching.h"

#include <fmt/core.h>

#include "launcher/record/run_directory.h"
#include "launcher/run/results.h"
#include "launcher/session/follow/detached_hosts.h"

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
Listing list(HostGroup& group, const Plan& plan, const Strings& patterns, const std::string& run_id) {
  const auto answers = group.ask<Listed>([&](size_t) { return ListFiles{plan.workdir, patterns, run_id}; });
  Listing listing;
  for (size_t i = 0; i < answers.size(); ++i) {
    const std::string& host = plan.hosts[i].name;
    for (WrittenFile& file : answers[i].value_or(Listed{}).files)
      listing.files[{host, file.name}] = std::move(file);
    if (group.trouble(i)) listing.silent.push_back(host);
    if (const auto& trouble = group.trouble(i); trouble && !listing.problem)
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
Listing choose_files(const Journal& journal, const Strings& paths, Fleet& fleet) {
  Strings patterns = paths;
  for (const DeclaredOutput& output : paths.empty() ? journal.plan.outputs : std::vector<DeclaredOutput>{}) {
    if (output.fetch) patterns.push_back(output.pattern);
  }
  if (patterns.empty())
    throw UsageError(
        fmt::format("{} has no `outputs` that are fetched; name a path of its work folder", journal.run.id));
  HostGroup group(fleet, journal.plan, {.to_workplace = true});
  const Listing present = list(group, journal.plan, patterns, "");
  Listing chosen = paths.empty() ? list(group, journal.plan, patterns, journal.run.id) : present;

  FileMap recorded;
  add(recorded, journal.earlier_outputs);
  // A later attempt may have deleted these, as one does with old checkpoints.
  std::erase_if(recorded,
                [&](const auto& entry) { return !is_same(present.files, entry.first, entry.second); });
  add(recorded, journal.outputs);
  for (const auto& [key, file] : recorded) {
    const auto names_it = [name = file.name](const std::string& pattern) {
      return is_asked_for(pattern, name);
    };
    const bool is_listed = chosen.files.contains(key);
    if (is_listed ? is_same(chosen.files, key, file) : paths.empty() && any_of(patterns, names_it))
      chosen.files[key] = file;
  }
  return chosen;
}

/// Returns whether the job has ended. A detached one that has not been attached has its list on the chief.
bool add_detached_result(Journal& journal, const std::string& run_directory, Fleet& fleet) {
  if (journal.state.verdict) return true;
  std::optional<Ending> result = journal.state.is_detached ? journal.state.ending : std::nullopt;
  if (run::is_with_hosts(journal.state, has_owner(run_directory)))
    result = glance_at(fleet, journal).seen.ending;
  if (!result) return false;
  append(journal.earlier_outputs, std::exchange(journal.outputs, files_of(journal.plan, *result)));
  return true;
}

/// An owner notes that itself.
void note_all_fetched(const std::string& run_directory) {
  const Ownership ownership(run_directory);
  Journal journal = load_journal(run_directory);
  if (!ownership || !journal.awaits_fetch) return;
  journal.awaits_fetch = false;
  JournalWriter(run_directory).commit(journal);
}

void add_chosen(const Listing& chosen, const Plan& plan, run::Fetch& order) {
  append(order.silent_hosts, chosen.silent);
  for (const Host& host : plan.hosts) {
    if (!has(order.silent_hosts, host.name)) order.told_hosts.push_back(host.name);
    for (auto each = chosen.files.lower_bound({host.name, ""});
         each != chosen.files.end() && each->first.first == host.name; ++each)
      order.files.push_back({host.name, each->second});
  }
}

std::optional<Finding> find_unmatched(const Strings& paths, const FileMap& files, const Journal& journal) {
  for (const std::string& path : paths) {
    if (none_of(files, [&](const auto& entry) { return is_asked_for(path, entry.second.name); }))
      return Finding{.kind = Problem::output_missing,
                     .message = fmt::format("no host has a file {} in {}, the work folder of {}", path,
                                            journal.plan.workdir.path, journal.run.id)};
  }
  if (!files.empty()) return std::nullopt;
  return Finding{.kind = Problem::output_missing,
                 .message = fmt::format("{} has written none of its outputs", journal.run.id)};
}

}  // namespace

void list_written_files(Journal journal, Fleet& fleet, run::Fetch& order) {
  std::erase_if(journal.plan.hosts, [&](const Host& host) { return has(order.silent_hosts, host.name); });
  add_chosen(choose_files(journal, {}, fleet), journal.plan, order);
}

std::optional<Finding> collect_files(const std::string& run_directory, FetchOptions options, Fleet& fleet,
                                     const Say& say) {
  Journal journal = require_journal(run_directory);
  if (journal.plan.hosts.empty())
    throw UsageError(fmt::format("{} has not been on any host", journal.run.id));
  options.is_live = !add_detached_result(journal, run_directory, fleet);
  options.via_root = journal.via_root;
  for (int tries = 1;; ++tries) {
    const Listing chosen = choose_files(journal, options.paths, fleet);
    run::Fetch order{.keeps_replaced = true, .is_last = true, .has_lost_host = chosen.problem.has_value()};
    add_chosen(chosen, journal.plan, order);
    if (options.paths.empty() && !options.is_live) order.earlier = journal.state.history.unfetched;
    std::erase_if(order.earlier,
                  [&](const HostFile& each) { return chosen.files.contains({each.host, each.file.name}); });

    const run::Fetched fetched = fetch_files(journal.plan, run_directory, order, fleet, say, options);
    // Once the run has ended it is known what a host has written, and that may have come from elsewhere.
    const bool has_all = !options.is_live && options.paths.empty() && !order.files.empty() &&
                         !fetched.problem && fetched.missed.empty();
    if (chosen.problem && !has_all) return chosen.problem;
    if (!fetched.problem && !fetched.missed.empty())
      return run::describe_loss(fetched.missed, journal.run.id);
    if (!fetched.problem && !options.is_live && options.paths.empty()) note_all_fetched(run_directory);
    if (!fetched.problem) return find_unmatched(options.paths, chosen.files, journal);
    if (!options.is_live || tries == kTries) return fetched.problem;
  }
}

}  // namespace tpurun
