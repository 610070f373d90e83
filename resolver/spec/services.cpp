#include "resolver/spec/services.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

namespace tpurun {
namespace {

void read_where(const Reader& reader, ServiceSpec& spec) {
  const std::string word = lower(reader.node().text);
  spec.everywhere = word == "all";
  if (spec.everywhere || word == "chief") return;
  if (reader.items().empty()) reader.mismatch("chief, all or a list of hosts");
  for (const Reader& item : reader.items()) {
    const HostEntries entries =
        parse_host_list(item.text(), AfterColon::port, item.place(), item.diagnostics());
    spec.where.insert(spec.where.end(), entries.begin(), entries.end());
    if (!check_host_count(spec.where.size(), item.place(), item.diagnostics())) return;
  }
}

/// The name becomes part of a file's, and stands where a worker's rank does.
std::string read_name(const Reader& reader) {
  std::string name = reader.text();
  const bool plain = std::ranges::all_of(
      name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; });
  if (!plain || name.size() > 64 || parse_integer(name))
    reader.mismatch("a word of letters, digits and dashes");
  return name;
}

}  // namespace

std::vector<ServiceSpec> read_services(const Reader& reader) {
  std::vector<ServiceSpec> services;
  std::set<std::string> names;
  if (constexpr size_t kMostServices = 32; reader.items().size() > kMostServices) {
    reader.mismatch("at most 32 services");
    return {};
  }
  size_t hosts_named = 0;
  for (const Reader& item : reader.items()) {
    ServiceSpec spec{{.name = fmt::format("service{}", services.size() + 1)}};
    Service& service = spec.service;
    bool has_command = !item.is_map();  // That is another error.
    item.fields({
        {"name", [&](const Reader& r) { service.name = read_name(r); }},
        {"command",
         [&](const Reader& r) {
           service.command = r.command();
           has_command = true;
         }},
        {"where", [&](const Reader& r) { read_where(r, spec); }},
        {"ready",
         [&](const Reader& ready) {
           ready.fields({
               {"port", [&](const Reader& r) { service.ready_port = r.count(kHighestPort).value_or(0); }},
               {"line", [&](const Reader& r) { service.ready_line = r.line_pattern(); }},
           });
           if (ready.node().entries.size() > 1) ready.mismatch("either a `port` or a `line`");
         }},
    });
    if (!has_command) item.diagnostics().error(item.place(), "this service has no `command`");
    if (!names.insert(service.name).second)
      item.diagnostics().error(item.place(), fmt::format("two services are named `{}`", service.name));
    hosts_named += spec.where.size();
    if (!check_host_count(hosts_named, item.place(), item.diagnostics())) return {};
    services.push_back(std::move(spec));
  }
  return services;
}

void place_services(const std::vector<ServiceSpec>& services, Plan& plan, Diagnostics& diagnostics) {
  std::multimap<std::string, int> named;
  for (int i = 0; !services.empty() && i < std::ssize(plan.hosts); ++i) {
    const Host& host = plan.hosts[static_cast<size_t>(i)];
    named.insert({{lower(host.address), i}, {lower(host.name), i}});
  }
  for (const ServiceSpec& spec : services) {
    std::set<int> hosts;
    if (spec.everywhere) {
      for (size_t i = 0; i < plan.hosts.size(); ++i) hosts.insert(static_cast<int>(i));
    }
    for (const HostEntry& entry :
         plan.transport.kind == Transport::Kind::local ? HostEntries{} : spec.where) {
      const auto [first, end] = named.equal_range(lower(entry.address));
      const auto found = std::find_if(first, end, [&](const auto& host) {
        return !entry.port || entry.port == plan.hosts[static_cast<size_t>(host.second)].login.port;
      });
      if (found == end) {
        diagnostics.error(entry.place, fmt::format("{} is not one of the job's hosts", entry.address));
        break;
      }
      hosts.insert(found->second);
    }
    if (hosts.empty()) hosts.insert(0);
    plan.services.push_back(spec.service);
    plan.services.back().hosts.assign(hosts.begin(), hosts.end());
  }
}

}  // namespace tpurun
