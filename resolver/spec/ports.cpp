#include "resolver/spec/ports.h"

#include <fmt/core.h>

namespace tpurun {

std::vector<PortSpec> read_ports(const Reader& reader) {
  std::vector<PortSpec> ports;
  for (const Reader& item : reader.items()) {
    PortSpec& spec = ports.emplace_back(PortSpec{.place = item.place()});
    const auto read_port = [&](const Reader& r) {
      const bool is_name =
          !r.node().text.empty() && std::isalpha(static_cast<unsigned char>(r.node().text[0])) != 0;
      is_name ? void(spec.service = r.text()) : void(spec.port.port = r.count(kHighestPort).value_or(1));
    };
    if (!item.is_map()) {
      read_port(item);
      continue;
    }
    item.fields({
        {"port", read_port},
        {"host", [&](const Reader& r) { spec.port.host = r.text(); }},
        {"local", [&](const Reader& r) { spec.port.local = r.count(kHighestPort).value_or(0); }},
    });
    if (spec.port.port == 0 && spec.service.empty())
      item.diagnostics().error(item.place(), "this entry has no `port`");
  }
  return ports;
}

void place_ports(const std::vector<PortSpec>& ports, Plan& plan, Diagnostics& diagnostics) {
  for (auto [port, service_name, place] : ports) {
    const auto service = std::ranges::find(plan.services, service_name, &Service::name);
    if (service != plan.services.end()) port.port = service->ready_port;
    if (service != plan.services.end() && port.host.empty() && service->hosts.at(0) != 0)
      port.host = plan.hosts.at(static_cast<size_t>(service->hosts[0])).name;
    if (port.port == 0)
      diagnostics.error(place, fmt::format("there is no service `{}` with a `ready.port`", service_name));
    if (plan.transport.kind == Transport::Kind::local) port.host.clear();
    const auto host = std::ranges::find_if(
        plan.hosts, [name = lower(port.host)](const Host& each) { return lower(each.name) == name; });
    if (host != plan.hosts.end()) port.host = host->name;
    if (host == plan.hosts.end() && !port.host.empty())
      diagnostics.error(place, fmt::format("{} is not one of the job's hosts", port.host));
    plan.ports.push_back(port);
  }
}

}  // namespace tpurun
