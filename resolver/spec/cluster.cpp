#include "resolver/spec/cluster.h"

#include <algorithm>
#include <cstdlib>

namespace tpurun {
namespace {

/// AutoDist lists the devices that get a replica each.
int count_devices(const Reader& reader) {
  if (!reader.is_list()) {
    reader.mismatch("a list of device numbers", "write [0, 1] for two devices, or use `procs` for a count");
    return 0;
  }
  for (const Reader& item : reader.items()) {
    if (parse_integer(item.node().text).value_or(-1) < 0) item.mismatch("a list of device numbers");
  }
  return static_cast<int>(reader.node().items.size());
}

void check_bandwidth(const Reader& reader) {
  if (std::strtod(reader.node().text.c_str(), nullptr) <= 0) reader.mismatch("a number of Gbit/s");
}

HostEntries read_addresses(const Reader& reader) {
  const std::string text = reader.text();
  if (text.empty()) return {};
  if (text.find_first_not_of(", ") == std::string::npos) reader.mismatch("a host name");
  return parse_host_list(text, AfterColon::port, reader.place(), reader.diagnostics());
}

HostEntries read_node_map(const Reader& reader, NodeSpec& node) {
  std::optional<HostEntries> entries;
  int cpus = 0;
  int gpus = 0;
  reader.fields({
      {"address", [&](const Reader& r) { entries = read_addresses(r); }},
      {"chief", [&](const Reader& r) { node.chief = r.boolean() ? std::optional(r.place()) : std::nullopt; }},
      {"procs", [&](const Reader& r) { node.procs = read_slots(r); }},
      {"ssh_config",
       [&](const Reader& r) {
         node.ssh_group = r.text();
         node.ssh_group_place = r.place();
       }},
      {"env", [&](const Reader& r) { node.env = r.variables(); }},
      {"role",
       [&](const Reader& r) {
         node.role = static_cast<Role>(r.choice({"worker", "chief", "ps", "evaluator"}).value_or(0));
         node.role_place = r.place();
       }},
      {"cpus", [&](const Reader& r) { cpus = count_devices(r); }},
      {"gpus", [&](const Reader& r) { gpus = count_devices(r); }},
      {"network_bandwidth", check_bandwidth},
  });
  if (const int devices = gpus > 0 ? gpus : cpus; devices > 0 && !node.procs)
    node.procs = Slots{.count = devices};
  if (node.role == Role::chief && !node.chief) node.chief = node.role_place;
  if (!entries) reader.diagnostics().error(reader.place(), "this node has no `address`");
  return entries.value_or(HostEntries{});
}

std::vector<Reader::Field> ssh_fields(SshGroup& group) {
  return {
      {"username",
       [&](const Reader& r) {
         group.login.username = r.node().text;  // AutoDist's default is the empty name.
         if (r.node().kind != Node::Kind::text || !r.node().text.empty()) {
           if (!r.text().empty()) check_username(r.node().text, r.place(), r.diagnostics());
         }
       }},
      {"port", [&](const Reader& r) { group.login.port = r.count(kHighestPort); }},
      {"key_file",
       [&](const Reader& r) {
         group.login.key_file = r.text();
         group.key_file_place = r.place();
       }},
      {"jump",
       [&](const Reader& r) {
         constexpr size_t kMostHops = 16;
         if (r.items().size() > kMostHops) return r.mismatch("at most 16 hosts");
         Strings hops;
         for (const Reader& hop : r.items()) {
           read_addresses(hop);
           hops.push_back(replace_all(hop.node().text, " ", ""));
         }
         group.login.jump = join(hops, ",");
       }},
      {"host_keys",
       [&](const Reader& r) {
         if (const auto i = r.choice({"accept-new", "strict", "off"}))
           group.login.host_keys = static_cast<HostKeys>(*i);
       }},
      {"python_venv", [&](const Reader& r) { group.activate = r.text(); }},
      {"shared_envs", [&](const Reader& r) { group.env = r.variables(); }},
  };
}

}  // namespace

bool CopiedSettings::admit(const SshGroup& group, const Place& place) {
  return admit(group.env, group.activate.size() + group.login.key_file.size() + group.login.jump.size(),
               place);
}

bool CopiedSettings::admit(const Variables& variables, size_t other_bytes, const Place& place) {
  constexpr size_t kMostBytes = size_t{32} << 20;
  bytes_ += other_bytes;
  for (const Variable& variable : variables)
    bytes_ += sizeof variable + variable.name.size() + variable.value.size();
  if (bytes_ > kMostBytes)
    diagnostics_.error(place, "the hosts' own settings come to over 32 MiB",
                       "put what they share under `env` and `activate`, at the top level");
  return bytes_ <= kMostBytes;
}

Slots read_slots(const Reader& reader) {
  const std::string word = lower(reader.node().text);
  if (word == "cpus") return {Slots::Per::cpu};
  if (word == "gpus") return {Slots::Per::gpu};
  if (word == "chips") return {Slots::Per::chip};
  if (parse_integer(word)) return {.count = reader.count(kMostRanks).value_or(1)};
  reader.mismatch("a whole number, or cpus, gpus or chips");
  return {};
}

std::vector<NodeSpec> read_nodes(const Reader& reader) {
  std::vector<NodeSpec> nodes;
  const std::vector<Reader> items = reader.items();
  if (items.empty()) reader.mismatch("a list of hosts", "leave `nodes` out to run on this machine");
  CopiedSettings copies(reader.diagnostics());
  for (const Reader& item : items) {
    NodeSpec node;
    for (HostEntry& entry : item.is_map() ? read_node_map(item, node) : read_addresses(item)) {
      node.entry = std::move(entry);
      if (!copies.admit(node)) return {};
      nodes.push_back(node);
    }
    if (!check_host_count(nodes.size(), item.place(), reader.diagnostics())) return {};
  }
  return nodes;
}

SshSpec read_ssh(const Reader& reader) {
  SshSpec ssh;
  const std::vector<Reader::Field> fields = ssh_fields(ssh.defaults);
  Node plain_keys = reader.node();
  std::erase_if(plain_keys.entries, [&](const Node::Entry& entry) {
    const bool is_group = entry.value->kind == Node::Kind::map && lower(entry.key) != "shared_envs";
    if (is_group) ssh.groups[entry.key];
    return is_group;
  });
  reader.in_place_of_this(plain_keys).fields(fields);
  CopiedSettings copies(reader.diagnostics());
  for (const Node::Entry& entry : reader.node().entries) {
    if (const auto group = ssh.groups.find(entry.key); group != ssh.groups.end()) {
      if (!copies.admit(ssh.defaults, reader.place())) return {};
      group->second = ssh.defaults;
      reader.child(entry).fields(ssh_fields(group->second));
    }
  }
  return ssh;
}

}  // namespace tpurun
