// tpurun clean
#include <fmt/core.h>
#include <poll.h>

#include <iostream>

#include "base/child.h"
#include "base/interruption.h"
#include "cli/table.h"
#include "cli/via/commands.h"
#include "launcher/bucket/prefix.h"
#include "launcher/diagnosis/fitness.h"
#include "launcher/protocol/preparation.h"
#include "launcher/provider/provider.h"
#include "launcher/session/fetch/fetching.h"
#include "launcher/session/supply/lending.h"

namespace tpurun {
namespace {

constexpr Duration kHostTimeout = 30s, kPromptTimeout = 5min, kAfterKill = 2s;

/// For each host.
using Targets = std::vector<Clear>;

bool is_empty(const Clear& target) { return target.processes.empty() && !target.stale_lock; }

bool is_among(const ForeignProcess& process, const std::vector<ForeignProcess>& list) {
  return any_of(list, [&](const ForeignProcess& other) {
    return other.pid == process.pid && other.started == process.started;
  });
}

/// Whether every host was reached.
bool report_troubles(const Plan& plan, HostGroup& hosts) {
  bool fine = true;
  for (size_t i = 0; i < plan.hosts.size(); ++i) {
    if (const auto trouble = hosts.trouble(i)) {
      fmt::print(stderr, "tpurun: error: {}: {}\n{}", plan.hosts[i].name, trouble->reason,
                 trouble->hint.empty() ? "" : "  help: " + trouble->hint + "\n");
      fine = false;
    }
  }
  return fine;
}

/// SIGTERM, and SIGKILL after `timeouts.kill`. Returns whether all is gone.
bool clear(const Plan& plan, HostGroup& hosts, Targets left) {
  const Time kill_at = monotonic_now() + plan.timeouts.kill;
  for (bool first = true; !all_of(left, is_empty) && monotonic_now() < kill_at + kAfterKill; first = false) {
    if (!first) pause_for(50ms);
    const bool kill = !first && monotonic_now() >= kill_at;
    const auto surveys = hosts.ask<Surveyed>(
        [&](size_t i) -> std::optional<Order> {
          if (is_empty(left[i])) return std::nullopt;
          return Clear{first || kill ? left[i].processes : std::vector<ForeignProcess>{}, kill,
                       left[i].stale_lock};
        },
        kHostTimeout);
    for (size_t i = 0; i < left.size(); ++i) {
      const std::optional<Surveyed>& survey = surveys[i];
      if (!survey) continue;
      std::erase_if(left[i].processes, [&](const ForeignProcess& process) {
        const bool gone = !is_among(process, survey->strays) && !is_among(process, survey->use.holders);
        if (gone) fmt::print("{}: ended {}\n", plan.hosts[i].name, describe(process));
        return gone;
      });
      if (left[i].processes.empty() && !survey->use.stale_lock_is_own) left[i].stale_lock = false;
    }
  }
  for (size_t i = 0; i < left.size(); ++i) {
    for (const ForeignProcess& process : left[i].processes)
      fmt::print("{}: could not end {}\n", plan.hosts[i].name, describe(process));
    if (left[i].stale_lock) fmt::print("{}: could not remove {}\n", plan.hosts[i].name, kLibtpuLock);
  }
  return all_of(left, is_empty);
}

Targets list_holders(const Plan& plan, const std::vector<std::optional<Surveyed>>& surveys) {
  Targets targets;
  for (size_t i = 0; i < surveys.size(); ++i) {
    const DeviceUse use = surveys[i].value_or(Surveyed{}).use;
    const std::string& host = plan.hosts[i].name;
    Clear& target = targets.emplace_back(Clear{.stale_lock = use.stale_lock_is_own});
    for (const ForeignProcess& holder : use.holders) {
      fmt::print("{}: {} holds a {}{}\n", host, describe(holder), upper(holder.device),
                 holder.is_own ? "" : "; it is not yours, and is left alone");
      if (holder.is_own) target.processes.push_back(holder);
      target.stale_lock = target.stale_lock || holder.is_own;
    }
    if (!use.stale_lock_owner.empty())
      fmt::print(
          "{}: {} is stale{}\n", host, kLibtpuLock,
          use.stale_lock_is_own ? "" : "; it belongs to " + use.stale_lock_owner + ", and is left alone");
  }
  return targets;
}

/// Returns whether it has had anything to say. `is_fine` turns false if a host has failed to.
bool free_checkpoints(Fleet& fleet, const Plan& plan, bool frees_copies, bool& is_fine) {
  // `tpurun rm` removes the folders that are one run's alone.
  if (!plan.has_checkpoints() || contains(plan.workdir.path + plan.checkpoints.path, kRunMark)) return false;
  const Cleaning cleaning = clean_stores(plan, frees_copies, fleet);
  if (cleaning.bytes > 0)
    fmt::print("freed {} {} {}\n", format_bytes(cleaning.bytes),
               cleaning.keeps_copies ? "that was set aside from" : "in the copies of", plan.checkpoints.path);
  if (cleaning.keeps_copies)
    fmt::print("the copies of {} stay, since the next run resumes from it; --checkpoints frees them\n",
               plan.checkpoints.path);
  for (const std::string& trouble : cleaning.troubles) fmt::print(stderr, "tpurun: error: {}\n", trouble);
  is_fine = is_fine && cleaning.troubles.empty();
  return cleaning.bytes > 0 || cleaning.keeps_copies;
}

/// Returns whether it has had anything to say.
bool free_data(const Plan& plan, HostGroup& hosts) {
  const auto answers = hosts.ask<ErrandDone>([](size_t) { return Errand{FreeCache{}}; });
  bool has_said = false;
  for (size_t i = 0; i < answers.size(); ++i) {
    const ErrandDone done = answers[i].value_or(ErrandDone{});
    if (done.freed > 0)
      fmt::print("{}: freed {} in the cache of data\n", plan.hosts[i].name, format_bytes(done.freed));
    if (done.held > 0)
      fmt::print("{}: {} stay in the cache of data, for live runs\n", plan.hosts[i].name,
                 format_bytes(done.held));
    has_said = has_said || done.freed + done.held > 0;
  }
  return has_said;
}

bool free_bucket(const Plan& plan, bool& is_fine) try {
  const std::string& url = plan.checkpoints.to;
  if (url.empty() || contains(url, kRunMark)) return false;
  bucket::Bucket bucket = open_bucket(url, true, bucket_patience(plan));
  const int64_t bytes = bucket::remove_aside(bucket);
  if (bytes > 0) fmt::print("freed {} that was set aside in {}\n", format_bytes(bytes), url);
  return bytes > 0;
} catch (const bucket::Error& error) {
  is_fine = is_fine && error.kind == Problem::bucket_in_use;
  fmt::print(stderr, "tpurun: {}{}: {}\n",
             error.kind == Problem::bucket_in_use ? "" : "error: ", plan.checkpoints.to, error.what());
  return true;
}

/// A scheduler's hosts go with their run.
int clean_without_hosts(const Plan& plan, const Strings& done, bool frees_copies) {
  for (const std::string& line : done) fmt::print("{}\n", line);
  const int64_t bytes = plan.has_checkpoints() ? clean_here_copy(plan, frees_copies) : 0;
  if (bytes > 0)
    fmt::print("freed {} in the copies of {} here\n", format_bytes(bytes), plan.checkpoints.path);
  bool is_fine = true;
  if (!free_bucket(plan, is_fine) && done.empty() && bytes == 0) fmt::print("nothing of yours to clean\n");
  return is_fine ? 0 : exit_status::kFailed;
}

bool user_agrees() {
  std::fflush(stdout);
  fmt::print(stderr, "tpurun: end your processes among these, and remove your stale locks? [y/N] ");
  pollfd input{STDIN_FILENO, POLLIN, 0};
  std::string answer;
  if (poll(&input, 1, static_cast<int>(kPromptTimeout.count())) > 0) std::getline(std::cin, answer);
  if (isatty(STDIN_FILENO) == 0) fmt::print(stderr, "\n");
  pause_for(0ms);
  return lower(trim(answer)) == "y" || lower(trim(answer)) == "yes";
}

}  // namespace

int clean_command(const CleanOptions& options) {
  const std::unique_ptr<Provider> provider = Provider::open(options.request);
  if (!provider) return exit_status::kUsage;
  Strings words{"clean"};
  for (const auto& [flag, is_given] : {std::pair("--devices", options.devices),
                                       {"--checkpoints", options.checkpoints},
                                       {"--yes", options.yes}}) {
    if (is_given) words.emplace_back(flag);
  }
  if (const Draft& draft = provider->draft(); !draft.plan.via.host.empty()) return via::pass_on(draft, words);
  note_signals();
  Fleet fleet(embedded_agents());
  if (const std::optional<Strings> done = provider->clean())
    return clean_without_hosts(provider->draft().plan, *done, options.checkpoints);
  const Plan plan = provider->find_all_hosts(fleet, print_notice);
  HostGroup hosts(fleet, plan);
  const auto survey = [&] { return hosts.ask<Surveyed>([](size_t) { return Survey{}; }, kHostTimeout); };
  Targets strays;
  for (const std::optional<Surveyed>& host : survey()) strays.push_back({host.value_or(Surveyed{}).strays});
  bool cleared = clear(plan, hosts, strays);
  const Targets holders = options.devices ? list_holders(plan, survey()) : Targets{};
  const bool reached = report_troubles(plan, hosts);
  const std::array said{free_checkpoints(fleet, plan, options.checkpoints, cleared), free_data(plan, hosts),
                        free_bucket(plan, cleared)};
  if (!all_of(holders, is_empty)) {
    if (!options.yes && !user_agrees()) {
      fmt::print(stderr, "tpurun: they were left as they are; --yes ends them without asking\n");
      return exit_status::kFailed;
    }
    cleared = clear(plan, hosts, holders) && cleared;
  } else if (reached && !has(said, true) && all_of(strays, is_empty)) {
    fmt::print("nothing of yours to clean on {}\n", counted(plan.hosts.size(), "host"));
  }
  return !reached ? exit_status::kNotStarted : cleared ? 0 : exit_status::kFailed;
}

}  // namespace tpurun
