#include "launcher/run/history.h"

#include <fmt/core.h>

#include <array>
#include <set>

namespace tpurun::run {
namespace {

using Names = std::set<std::string>;

/// Whether the host itself may be to blame, and not the plan of the job or another host.
bool may_be_hosts_fault(const Verdict& verdict, const Restart& policy) {
  using enum Problem;
  constexpr std::array kKinds{exit,  signal,       exception,          oom,           service,
                              stall, rank_missing, collective_timeout, device_unused, host_lost};
  return has(kKinds, verdict.kind()) && !has(policy.exit_codes, verdict.exit_code());
}

std::string host_of(const Verdict& verdict) { return verdict.cause().value_or(Finding{}).host; }

class Seating {
 public:
  Seating(const Plan& listed, const Roster& roster)
      : listed_(listed),
        absent_(roster.absent.begin(), roster.absent.end()),
        shunned_(roster.shunned.begin(), roster.shunned.end()),
        sitters_(listed.hosts.size()) {
    for (size_t i = 0; i < listed.hosts.size() + listed.spares.size(); ++i) {
      const Host& host = listed.host_or_spare(i);
      index_[host.name] = i;
      if (host.is_absent) absent_.insert(host.name);
    }

    const bool keeps_seats = !listed.provider().assigns_seats && roster.seats.size() == sitters_.size();
    for (size_t seat = 0; seat < sitters_.size(); ++seat) {
      const bool is_known = keeps_seats && index_.contains(roster.seats[seat]);
      last_.push_back(is_known ? index_.at(roster.seats[seat]) : seat);
    }
  }

  /// For each seat, the index of its host.
  std::vector<std::optional<size_t>> choose() {
    fill([&](const std::string& name) { return !absent_.contains(name) && !shunned_.contains(name); });
    fill([&](const std::string& name) { return !absent_.contains(name); });
    if (taken_.size() < listed_.fewest_hosts())
      fill([](const std::string&) { return true; }, listed_.fewest_hosts());
    return sitters_;
  }

  bool is_seated(size_t host) const { return taken_.contains(host); }
  bool is_absent(const std::string& name) const { return absent_.contains(name); }

 private:
  /// A seat goes to whoever had it last, else to its own host, else to anyone.
  template <class Test>
  void fill(const Test& will_do, size_t most = SIZE_MAX) {
    const auto offer = [&](size_t seat, size_t host) {
      if (!sitters_[seat] && taken_.size() < most && will_do(listed_.host_or_spare(host).name) &&
          taken_.insert(host).second)
        sitters_[seat] = host;
    };
    for (size_t seat = 0; seat < sitters_.size(); ++seat) offer(seat, last_[seat]);
    for (size_t seat = 0; seat < sitters_.size(); ++seat) offer(seat, seat);
    for (size_t seat = 0, host = 0; seat < sitters_.size(); ++seat) {
      while (!sitters_[seat] && host < index_.size()) offer(seat, host++);
    }
  }

  const Plan& listed_;
  Names absent_, shunned_;
  std::map<std::string, size_t> index_;
  std::vector<size_t> last_;
  std::vector<std::optional<size_t>> sitters_;
  std::set<size_t> taken_;
};

/// For a plan that keeps only some of its hosts. A service that loses all of its own goes to the chief.
void move_services(std::vector<Service>& services, const std::map<int, int>& new_index) {
  for (Service& service : services) {
    std::erase_if(service.hosts, [&](int host) { return !new_index.contains(host); });
    for (int& host : service.hosts) host = new_index.at(host);
    if (service.hosts.empty()) service.hosts = {0};
  }
}

}  // namespace

Plan seat_hosts(Plan listed, const Roster& roster) {
  listed.seats = static_cast<int>(listed.hosts.size());
  Seating seating(listed, roster);
  const std::vector<std::optional<size_t>> sitters = seating.choose();
  std::vector<Host> hosts;
  std::vector<Host> spares;
  std::map<int, int> index_of_seat;
  for (size_t seat = 0; seat < sitters.size(); ++seat) {
    const std::optional<size_t>& sitter = sitters[seat];
    if (!sitter) continue;
    index_of_seat[static_cast<int>(seat)] = static_cast<int>(hosts.size());
    Host& host = hosts.emplace_back(listed.host_or_spare(*sitter));
    host.seat = static_cast<int>(seat);
    host.slots = listed.hosts[seat].slots;
    host.role = listed.hosts[seat].role;
  }
  for (size_t i = 0; i < listed.hosts.size() + listed.spares.size(); ++i) {
    if (seating.is_seated(i)) continue;
    Host& spare = spares.emplace_back(listed.host_or_spare(i));
    spare.is_absent = seating.is_absent(spare.name);
  }
  move_services(listed.services, index_of_seat);
  listed.hosts = std::move(hosts);
  listed.spares = std::move(spares);
  return listed;
}

Strings seats_of(const Plan& seated) {
  Strings seats(static_cast<size_t>(seated.seats));
  for (const Host& host : seated.hosts) {
    if (host.seat < seated.seats) seats[static_cast<size_t>(host.seat)] = host.name;
  }
  return seats;
}

bool has_enough_hosts(const Plan& plan, const Roster& roster) {
  const Names absent(roster.absent.begin(), roster.absent.end());
  size_t present = 0;
  for (size_t i = 0; i < plan.hosts.size() + plan.spares.size(); ++i)
    present += absent.contains(plan.host_or_spare(i).name) ? 0U : 1U;
  return present >= plan.fewest_hosts();
}

Roster roster_after(const Plan& seated, Roster roster, const Ending& ending, const Verdict* before) {
  roster.seats = seats_of(seated);
  roster.absent = ending.summary.absent;
  const std::string culprit = host_of(ending.verdict);
  const bool is_second_time = before != nullptr && !culprit.empty() && host_of(*before) == culprit &&
                              may_be_hosts_fault(*before, seated.restart) &&
                              may_be_hosts_fault(ending.verdict, seated.restart);
  if ((is_second_time || ending.verdict.kind() == Problem::hardware) && !has(roster.shunned, culprit))
    roster.shunned.push_back(culprit);
  return roster;
}

Strings keep_places(Strings before, Strings now) {
  if (before.size() != now.size()) return now;
  const Strings newcomers = without(now, [&](const std::string& name) { return has(before, name); });
  auto next = newcomers.begin();
  for (std::string& name : before) {
    if (!has(now, name)) name = *next++;
  }
  return before;
}

void keep_hosts(Plan& plan, const Strings& names) {
  const std::vector<Host> listed = std::exchange(plan.hosts, {});
  std::map<int, int> new_index;
  for (const std::string& name : names) {
    const auto host = std::ranges::find(listed, name, &Host::name);
    if (host == listed.end()) continue;
    new_index[static_cast<int>(host - listed.begin())] = static_cast<int>(plan.hosts.size());
    plan.hosts.push_back(*host);
  }
  plan.spares.clear();
  std::erase_if(plan.tpu.vms, [&](const Vm& vm) { return !has(names, vm.host); });
  move_services(plan.services, new_index);
}

Strings describe_changes(const Strings& before, const Strings& after) {
  Strings changes;
  for (size_t seat = 0; seat < after.size() && before.size() == after.size(); ++seat) {
    if (before[seat] == after[seat]) continue;
    changes.push_back(
        after[seat].empty()    ? fmt::format("the job goes on without {} (`min_nodes`)", before[seat])
        : before[seat].empty() ? after[seat] + " joins the job again"
                               : fmt::format("{} takes the place of {}", after[seat], before[seat]));
  }
  return changes;
}

}  // namespace tpurun::run
