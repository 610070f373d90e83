#include "launcher/agent/prepare/machine.h"

#include <sched.h>
#include <sys/utsname.h>

#include "base/network.h"
#include "launcher/agent/watch/accelerators.h"

namespace tpurun::agent {
namespace {

int count_cpus() {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  return known ? CPU_COUNT(&allowed) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

std::string default_interface() {
  for (const std::string_view line : file_lines("/proc/net/route")) {
    const auto fields = words(line);
    if (fields.size() > 1 && fields[1] == "00000000") return std::string(fields[0]);
  }
  return {};
}

std::vector<HostAddress> ranked_addresses(const std::string& connection) {
  const auto fields = words(connection);
  const std::string_view reached = fields.size() == 4 ? fields[2] : "";
  const std::string usual = default_interface();
  std::vector<HostAddress> addresses;
  for (const auto& [interface, address] : interface_addresses()) {
    if (!is_loopback(address)) addresses.push_back({interface, address});
  }
  std::ranges::stable_sort(addresses, {}, [&](const HostAddress& a) {
    return std::pair(a.address != reached, a.interface != usual);
  });
  return addresses;
}

}  // namespace

PeerAddress own_address(int port) {
  constexpr size_t kMostAddresses = 8;
  PeerAddress own{.port = port, .network = network_name()};
  for (const HostAddress& each : ranked_addresses(environment_value("SSH_CONNECTION"))) {
    if (own.addresses.size() < kMostAddresses) own.addresses.push_back(each.address);
  }
  return own;
}

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

Prepared survey_machine(const Environment& environment) {
  return {.network = network_name(),
          .addresses = ranked_addresses(environment.get("SSH_CONNECTION")),
          .cpus = count_cpus(),
          .chips = accelerators().chips};
}

}  // namespace tpurun::agent
