// tpurun check
#include <fmt/core.h>

#include "base/interruption.h"
#include "cli/table.h"
#include "cli/via/commands.h"
#include "launcher/protocol/preparation.h"
#include "launcher/provider/provider.h"
#include "launcher/session/hosts/inspection.h"
#include "launcher/session/supply/supplying.h"

namespace tpurun {
namespace {

std::string describe_devices(const Prepared& host) {
  Strings parts;
  if (host.chips > 0) parts.push_back(counted(static_cast<size_t>(host.chips), "TPU chip"));
  if (host.gpus > 0) parts.push_back(counted(static_cast<size_t>(host.gpus), "GPU"));
  if (parts.empty()) return counted(static_cast<size_t>(host.cpus), "CPU");
  return join(parts, ", ") + (host.use.holders.empty() ? "" : ", held");
}

Strings row_of(const std::string& name, const HostInspection& host) {
  if (!host.reached) return {name, "FAILED"};
  const Prepared prepared = host.prepared.value_or(Prepared{});
  Strings packages;
  for (const auto& [package, version] : prepared.packages) {
    if (package != "python") packages.push_back(fmt::format("{} {}", package, version));
  }
  const Surveyed survey = host.survey.value_or(Surveyed{});
  const auto free = [](int64_t bytes) { return bytes < 0 ? "" : format_bytes(bytes); };
  return {name,
          "ok",
          !host.prepared             ? ""
          : prepared.workdir_missing ? "missing"
                                     : "ok",
          version_of(prepared, "python"),
          host.prepared ? describe_devices(prepared) : "",
          free(survey.free_disk),
          free(survey.free_shared_memory),
          !host.survey ? ""
          : std::chrono::abs(host.skew) < 100ms
              ? "ok"
              : fmt::format("{:+.1f} s", static_cast<double>(host.skew.count()) / 1000),
          host.peers_tried == 0 ? "" : fmt::format("{} of {}", host.peers_reached, host.peers_tried),
          join(packages, ", ")};
}

std::string describe_links(const Plan& plan, const std::vector<HostSpeed>& speeds) {
  std::vector<Strings> rows{{"host", "sends", "receives", "round trip"}};
  for (size_t i = 0; i < speeds.size(); ++i) {
    const auto& [sends, receives, trip] = speeds[i];
    if (sends > 0)
      rows.push_back(
          {plan.hosts[i].name, format_rate(sends), format_rate(receives), fmt::format("{} us", trip)});
  }
  return rows.size() > 1 ? format_table(rows) : "no link between two hosts was measured\n";
}

struct Entry {
  HostProblem problem;
  Strings hosts;
};

/// Those that are no one host's go straight into `entries`.
HostProblems check_buckets(const Plan& plan, Fleet& fleet, std::vector<Entry>& entries) {
  if (buckets_of(plan).empty()) return {};
  Lender lender;
  Couriers couriers(fleet, plan, "check", lender);
  HostProblems problems;
  for (const Finding& found : try_buckets(couriers)) {
    const HostProblem problem{
        static_cast<size_t>(std::ranges::find(plan.hosts, found.host, &Host::name) - plan.hosts.begin()),
        found.kind, found.message, found.hint};
    found.host.empty() ? entries.push_back({problem}) : problems.push_back(problem);
  }
  return problems;
}

/// Hosts with the same problem share an entry.
void fold(const Plan& plan, const HostProblems& problems, std::vector<Entry>& entries) {
  for (const HostProblem& problem : problems) {
    auto entry =
        std::ranges::find_if(entries, [&](const Entry& e) { return e.problem.reason == problem.reason; });
    if (entry == entries.end()) entry = entries.insert(entry, {problem});
    entry->hosts.push_back(plan.hosts[problem.host].name);
  }
}

/// Gives the exit status.
int print_entries(const std::vector<Entry>& entries, const std::string& checked) {
  size_t fatal = 0;
  for (const auto& [problem, hosts] : entries) {
    fatal += problem.is_fatal ? 1 : 0;
    fmt::print("{}: {}{}\n", problem.is_fatal ? "problem" : "warning",
               hosts.empty() ? "" : join_some(hosts, 32) + ": ", problem.reason);
    if (!problem.hint.empty()) fmt::print("  remedy: {}\n", problem.hint);
  }
  fmt::print("{}: {}, {}\n", checked, counted(fatal, "problem"), counted(entries.size() - fatal, "warning"));
  return fatal == 0 ? 0 : exit_status::kNotStarted;
}

}  // namespace

int check_command(const Request& request, bool measures_links) {
  const std::unique_ptr<Provider> provider = Provider::open(request);
  if (!provider) return exit_status::kUsage;
  if (const Draft& draft = provider->draft(); !draft.plan.via.host.empty())
    return via::pass_on(draft, measures_links ? Strings{"check", "--network"} : Strings{"check"});
  note_signals();
  std::vector<Entry> entries;
  const Say say = [&](const Notice& notice) {
    const Finding& said = notice.finding;
    notice.level != Notice::Level::warning
        ? print_notice(notice)
        : entries.push_back({{0, said.kind, said.message, said.hint, false}});
  };
  Fleet fleet(embedded_agents());
  if (const Provider::Trial trial = provider->try_scheduler(fleet); !trial.has_hosts) {
    for (const Finding& found : trial.problems)
      entries.push_back({{0, found.kind, found.message, found.hint}});
    return print_entries(entries, "no host is up, so only the request was checked");
  }
  const Plan plan = provider->find_all_hosts(fleet, say);
  const Inspection found = inspect(plan, fleet, measures_links);
  if (found.hosts[0].prepared) provider->fit_hosts(fleet, plan, false, say);
  fold(plan, found.problems, entries);
  fold(plan, check_buckets(plan, fleet, entries), entries);
  std::ranges::stable_partition(entries, [](const Entry& entry) { return entry.problem.is_fatal; });

  std::vector<Strings> rows{
      {"host", "login", "workdir", "python", "devices", "disk", "/dev/shm", "clock", "peers", "packages"}};
  for (size_t i = 0; i < plan.hosts.size(); ++i) rows.push_back(row_of(plan.hosts[i].name, found.hosts[i]));
  fmt::print("{}\n", format_table(rows));
  if (measures_links) fmt::print("{}\n", describe_links(plan, found.speeds));
  return print_entries(entries, counted(plan.hosts.size(), "host") + " checked");
}

}  // namespace tpurun
