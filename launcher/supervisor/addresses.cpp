// Addresses are probed, not assumed: the name that SSH reached is often not one that the peers can reach.
// The master address is the chief's best one that all hosts reached.
#include <fmt/core.h>

#include "launcher/protocol/preparation.h"
#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

/// An agent answers within 3 s; this is for one whose link is slow.
constexpr Duration kProbeDeadline = 30s;

const Prepared& facts(const Job& job, int host) {
  static const Prepared kNone;
  const auto& prepared = job.host(host).prepared;
  return prepared ? *prepared : kNone;
}

bool is_one_machine(const Job& job) {
  return all_of(job.hosts, [&](const HostState& host) {
    return host.prepared && host.prepared->network == facts(job, 0).network;
  });
}

const Route* working_route(const HostState& host, const std::string& address) {
  if (!host.probed) return nullptr;
  return find_first(host.probed->routes, [&](const Route& route) {
    return route.error.empty() && (address.empty() || route.to == address);
  });
}

HostAddress best_address(const Job& job) {
  const auto& candidates = facts(job, 0).addresses;
  if (candidates.empty()) return {"", job.plan.hosts[0].address};
  return *std::ranges::max_element(candidates, {}, [&](const HostAddress& candidate) {
    return std::ranges::count_if(
        job.hosts, [&](auto& host) { return working_route(host, candidate.address) != nullptr; });
  });
}

Findings report_unreachable_chief(const Job& job, Clerk& clerk, const std::vector<int>& hosts) {
  const Strings names = mapped(hosts, [&](int host) { return job.host_name(host); });
  Strings tried;
  const Probed probed = job.host(hosts.front()).probed.value_or(Probed{});
  for (const Route& route : probed.routes) tried.push_back(route.to + ": " + route.error);
  Finding finding{Problem::unreachable_chief, std::nullopt, names.front(),
                  fmt::format("{} cannot reach the chief {} on port {}{} ({})", join_some(names),
                              job.host_name(0), job.layout.master_port,
                              job.plan.detach ? fmt::format(" and port {}", facts(job, 0).replica_port) : "",
                              tried.empty() ? "it has no address" : join_some(tried)),
                  "workers that meet there will wait in vain; open the firewall between the hosts"};
  if (!job.plan.detach) {
    clerk.warn(std::move(finding));
    return {};
  }
  finding.hint = "a detached job is supervised from the chief; open the firewall between the hosts";
  return found(Outcome::not_started, std::move(finding));
}

}  // namespace

void begin_probing(const Job& job, Clerk& clerk) {
  if (is_one_machine(job)) return;
  Probe probe = probe_of(facts(job, 0));
  if (job.plan.detach) probe.second_port = facts(job, 0).replica_port;
  for (int i = 1; i < job.host_count(); ++i) clerk.send(i, probe);
}

Findings finish_probing(Job& job, Clerk& clerk) {
  if (is_one_machine(job)) {
    for (Placement& placement : job.layout.hosts) {
      placement.address = placement.master_address = "127.0.0.1";
      placement.interface = "lo";
    }
    return {};
  }
  const bool answered =
      std::all_of(job.hosts.begin() + 1, job.hosts.end(), [](auto& host) { return host.probed.has_value(); });
  if (!answered && !clerk.due(job.phase_began + kProbeDeadline)) return {.is_pending = true};

  const HostAddress master = best_address(job);
  std::vector<int> cut_off;
  for (int i = 0; i < job.host_count(); ++i) {
    Route route{master.address, master.address, master.interface};
    if (i > 0) {
      const Route* working = working_route(job.host(i), master.address);
      if (working == nullptr) working = working_route(job.host(i), "");
      if (working == nullptr) cut_off.push_back(i);
      const auto& own = facts(job, i).addresses;
      const HostAddress guess =
          own.empty() ? HostAddress{"", job.plan.hosts[static_cast<size_t>(i)].address} : own.front();
      route = working != nullptr ? *working : Route{master.address, guess.address, guess.interface};
    }
    Placement& placement = job.layout.hosts[static_cast<size_t>(i)];
    placement.master_address = route.to;
    placement.address = route.from;
    placement.interface = route.interface;
    clerk.say(fmt::format("{} is {} on {}; its master address is {}", job.host_name(i), route.from,
                          route.interface, route.to),
              Notice::Level::detail);
  }
  return cut_off.empty() ? Findings{} : report_unreachable_chief(job, clerk, cut_off);
}

}  // namespace tpurun::supervision
