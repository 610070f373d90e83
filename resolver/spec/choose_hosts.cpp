#include "resolver/spec/choose_hosts.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/file.h"
#include "base/network.h"
#include "resolver/frameworks/launchers.h"
#include "resolver/hosts/hostfile.h"
#include "resolver/hosts/slurm.h"

namespace tpurun {
namespace {

using Nodes = std::vector<NodeSpec>;

Nodes as_nodes(const HostEntries& entries) {
  Nodes nodes;
  nodes.reserve(entries.size());
  for (const HostEntry& entry : entries) nodes.push_back({entry});
  return nodes;
}

Nodes from_hostfile(const std::string& path, const Place& named_at, Diagnostics& diagnostics) {
  const auto source = load_source(path, named_at, diagnostics);
  return source ? as_nodes(parse_hostfile(source, diagnostics)) : Nodes{};
}

Nodes from_slurm(const Request& request, const Spec& spec, Diagnostics& diagnostics) {
  HostEntries entries = read_allocation([&](const char* name) { return request.variable(name); },
                                        spec.slurm_place, diagnostics);
  // One task for each node, with a worker for each GPU in it, is how most batch scripts ask.
  for (HostEntry& entry : spec.procs_per_node ? std::span(entries) : std::span<HostEntry>())
    entry.slots.reset();
  return as_nodes(entries);
}

/// Nothing when no host is named at all.
std::optional<Nodes> named_nodes(const Request& request, const std::string& spec_folder, const Spec& spec,
                                 Diagnostics& diagnostics) {
  const std::string unset_help = "is a variable unset? To run on this machine, use --local";
  if (!request.hosts.empty()) {
    const std::string list = join(request.hosts, ",");
    const Place place = flag_place("-H " + shell_quote(list));
    if (std::ranges::any_of(request.hosts,
                            [](auto& text) { return text.find_first_not_of(", \t\n") == text.npos; })) {
      diagnostics.error(place, "the host list is empty", unset_help);
    }
    if (request.hostfile)
      diagnostics.error(place, "-H and --hostfile both name the hosts", "keep one of them");
    return as_nodes(merge_repeats(parse_host_list(list, AfterColon::slots, place, diagnostics), diagnostics));
  }
  if (request.hostfile == "") {
    diagnostics.error(flag_place("--hostfile ''"), "the hostfile's name is empty", unset_help);
    return Nodes{};
  }
  if (request.hosts_may_be_unknown && (request.hostfile || !spec.hostfile.empty())) return std::nullopt;
  if (request.hostfile) return from_hostfile(*request.hostfile, flag_place("--hostfile"), diagnostics);
  if (spec.slurm && !request.local) return from_slurm(request, spec, diagnostics);
  if (spec.hostfile.empty()) return spec.nodes;
  const std::string path = local_path(spec.hostfile, spec_folder, request);
  if (request.local && access(path.c_str(), F_OK) != 0) return std::nullopt;
  return from_hostfile(path, spec.hostfile_place, diagnostics);
}

/// They go by their names, so that --exclude takes those.
Nodes pod_nodes(const Request& request, const Spec& spec, const FoundTpu& found, Diagnostics& diagnostics) {
  if (request.names_hosts() || (spec.names_hosts() && !request.tpu)) {
    diagnostics.error(
        spec.tpu_place,
        fmt::format("{} is a TPU VM, whose workers are the job's hosts, but other hosts are named too",
                    found.tpu.slices[0].name),
        "keep either `tpu` or the hosts; only a TPU Node is driven from other machines");
  }
  Nodes nodes;
  for (const PodHost& host : found.hosts)
    nodes.push_back({.entry = {host.name}, .pod_host = &host, .is_spare = host.is_spare});
  return nodes;
}

void place_in_cloud(Host& host, const PodHost& pod_host, const Tpu& tpu) {
  host.name = pod_host.name;
  host.address = pod_host.address;
  host.is_absent = pod_host.is_down;
  if (!tpu.slices.empty()) host.pod_place = pod_host.place;
  if (host.pod_place && host.slots.per == Slots::Per::chip)
    host.slots.count = devices_per_chip(tpu.slices[0].type);
  host.login.cloud = pod_host.login.cloud;
  if (host.login.username.empty()) host.login.username = pod_host.login.username;
  if (!host.login.key_file.empty()) host.login.cloud.key_hint.clear();
  if (host.login.key_file.empty()) host.login.key_file = pod_host.login.key_file;
}

void put_chief_first(Nodes& nodes, Diagnostics& diagnostics) {
  const auto is_chief = [](const NodeSpec& node) { return node.chief.has_value(); };
  auto chief = std::ranges::find_if(nodes, is_chief);
  // A server that never exits cannot be the one whose exit ends the job.
  if (chief == nodes.end()) chief = std::ranges::find(nodes, Role::worker, &NodeSpec::role);
  if (chief == nodes.end()) return;
  if (const auto second = std::find_if(chief + 1, nodes.end(), is_chief); second != nodes.end()) {
    diagnostics.error(
        second->chief.value_or(Place{}),
        fmt::format("there are two chiefs: {} and {}", chief->entry.address, second->entry.address),
        "keep `chief: true` on the one node that holds rank 0");
  }
  std::rotate(nodes.begin(), chief, chief + 1);
}

/// TensorFlow's parameter server strategy needs a task of the type `chief`, and allows one evaluator.
void settle_roles(Nodes& nodes, Diagnostics& diagnostics) {
  if (nodes.empty()) return;
  NodeSpec& first = nodes.front();
  if (first.role == Role::ps || first.role == Role::evaluator) {
    diagnostics.error(first.role_place, "the chief cannot be a `ps` or an `evaluator`",
                      "add a node that trains");
  }
  if (std::ranges::count(nodes, Role::ps, &NodeSpec::role) > 0) first.role = Role::chief;
  bool has_evaluator = false;
  for (const NodeSpec& node : nodes) {
    if (node.role == Role::evaluator && std::exchange(has_evaluator, true)) {
      diagnostics.error(node.role_place, "a job can have only one `evaluator`");
    }
  }
}

void check_spares(const Nodes& nodes, const Spec& spec, bool is_fixed, Diagnostics& diagnostics) {
  if (!spec.spares.empty() && is_fixed)
    diagnostics.error(
        spec.spares_place, "a TPU pod or a Slurm allocation has no `spares`",
        spec.slurm ? "allocate more nodes, and say `min_nodes`" : "`restart` waits for the pod");
  for (const NodeSpec& spare : spec.spares) {
    if (spare.chief || spare.role != Role::worker)
      diagnostics.error(spare.entry.place, "a spare has no part of its own",
                        "it takes that of the host it replaces");
  }
  if (spec.plan.min_hosts == 0) return;
  if (is_fixed && !spec.slurm)
    diagnostics.error(spec.min_nodes_place, "a TPU pod cannot train with fewer than all of its hosts");
  if (std::ranges::count(nodes, Role::ps, &NodeSpec::role) +
          std::ranges::count(nodes, Role::evaluator, &NodeSpec::role) >
      0)
    diagnostics.error(spec.min_nodes_place, "`min_nodes` cannot leave out a host that has a `role`",
                      "use `spares`");
}

/// A host that is in both lists trains.
Nodes spares_beside(const Nodes& nodes, Nodes spares) {
  std::set<std::string> present;
  for (const NodeSpec& node : spares.empty() ? Nodes{} : nodes) present.insert(node.entry.identity());
  std::erase_if(spares, [&](const NodeSpec& spare) { return present.contains(spare.entry.identity()); });
  for (NodeSpec& spare : spares) spare.is_spare = true;
  return spares;
}

void exclude(Nodes& nodes, const Strings& lists, Diagnostics& diagnostics) {
  if (lists.empty() || nodes.empty()) return;
  const std::string list = join(lists, ",");
  const Place place = flag_place("--exclude " + shell_quote(list));
  std::set<std::string> present;
  Strings addresses;
  for (const NodeSpec& node : nodes) {
    present.insert({node.entry.identity(), HostEntry{node.entry.address}.identity()});
    addresses.push_back(node.entry.address);
  }
  std::set<std::string> excluded;
  for (const HostEntry& entry : parse_host_list(list, AfterColon::port, place, diagnostics)) {
    excluded.insert(entry.identity());
    if (present.contains(entry.identity())) continue;
    diagnostics.error(place, fmt::format("{} is not one of the job's hosts", entry.address),
                      suggest(entry.address, addresses));
    return;
  }
  std::erase_if(nodes, [&](const NodeSpec& node) {
    return excluded.contains(node.entry.identity()) ||
           excluded.contains(HostEntry{node.entry.address}.identity());
  });
  if (nodes.empty() || nodes[0].is_spare) diagnostics.error(place, "every host is excluded");
}

const SshGroup& group_of(const NodeSpec& node, const SshSpec& ssh, Diagnostics& diagnostics) {
  if (node.ssh_group.empty()) return ssh.defaults;
  if (const auto found = ssh.groups.find(node.ssh_group); found != ssh.groups.end()) return found->second;
  Strings names;
  for (const auto& group : ssh.groups) names.push_back(group.first);
  diagnostics.error(node.ssh_group_place,
                    fmt::format("`ssh_config` names `{}`, which is no group under `ssh`", node.ssh_group),
                    names.empty() ? fmt::format("add `ssh: {{{}: {{username: ...}}}}`", node.ssh_group)
                                  : suggest(node.ssh_group, names));
  return ssh.defaults;
}

void check_key_file(const std::string& path, const Place& place, Diagnostics& diagnostics) {
  if (read_file(path, size_t{1} << 20)) return;
  diagnostics.error(place, fmt::format("cannot read the key file {}: {}", path, error_text(errno)),
                    "a relative path starts at the spec's folder");
}

/// Hosts that differ only in their port are told apart by it; a true repeat is a mistake.
void name_hosts(std::vector<Host>& hosts, const Nodes& nodes, Diagnostics& diagnostics) {
  std::unordered_map<std::string, int> uses;
  for (const Host& host : hosts) ++uses[lower(host.address)];
  std::set<std::string> names;
  for (size_t i = 0; i < hosts.size(); ++i) {
    Host& host = hosts[i];
    const bool by_port = uses[lower(host.address)] > 1 && host.login.port;
    host.name = by_port ? with_port(host.address, std::to_string(host.login.port.value_or(0))) : host.address;
    if (names.insert(lower(host.name)).second) continue;
    diagnostics.error(nodes[i].entry.place, fmt::format("the host {} is listed twice", host.name),
                      "for several workers on one host, use `procs` or `procs_per_node`");
  }
}

}  // namespace

std::string local_path(const std::string& path, const std::string& folder, const Request& request) {
  return (std::filesystem::path(folder) / expand_home(path, request.home_folder)).lexically_normal();
}

void choose_hosts(const Request& request, const std::string& spec_folder, Spec& spec, const FoundTpu* found,
                  Diagnostics& diagnostics) {
  const bool on_pod = found != nullptr && found->tpu.hosts_the_workers();
  const bool in_cloud = found != nullptr && !found->hosts.empty();
  std::optional<Nodes> named = in_cloud ? pod_nodes(request, spec, *found, diagnostics)
                                        : named_nodes(request, spec_folder, spec, diagnostics);
  // Until the lookup, a placeholder lets the rest of the spec be checked.
  const bool awaits_lookup = found == nullptr && (spec.tpu || request.hosts_may_be_unknown);
  if (awaits_lookup && !named) named = as_nodes({{"tpu"}});
  const bool local = request.local || !named;
  Nodes nodes = named ? std::move(*named) : as_nodes({{"localhost"}});
  put_chief_first(nodes, diagnostics);
  check_spares(nodes, spec, on_pod || spec.slurm, diagnostics);
  if (!local && !on_pod && !nodes.empty())
    std::ranges::move(spares_beside(nodes, spec.spares), std::back_inserter(nodes));
  if (!awaits_lookup) exclude(nodes, request.exclude, diagnostics);
  settle_roles(nodes, diagnostics);

  std::optional<Slots> flag_slots;
  if (request.procs_per_node) {
    const Node node{Node::Kind::text, flag_place("--procs-per-node"), *request.procs_per_node};
    flag_slots = read_slots(Reader(node, "--procs-per-node", diagnostics));
  }
  // With torchrun's variables, a process only gets one chip.
  const bool runs_torch =
      spec.plan.frameworks.torch || find_launcher(spec.plan.command).launcher == Launcher::torchrun;
  const Slots usual_slots{on_pod && runs_torch && !request.is_for_each_host ? Slots::Per::chip
                                                                            : Slots::Per::host};
  std::vector<Host>& hosts = spec.plan.hosts;
  std::set<std::string> checked_keys;
  CopiedSettings copies(diagnostics);
  for (const NodeSpec& node : nodes) {
    const SshGroup& group = group_of(node, spec.ssh, diagnostics);
    if (!copies.admit(group, node.entry.place)) return;
    Host host{
        .address = node.entry.address, .login = group.login, .env = group.env, .activate = group.activate};
    host.env.insert(host.env.end(), node.env.begin(), node.env.end());
    if (!node.entry.username.empty()) host.login.username = node.entry.username;
    if (node.entry.port) host.login.port = node.entry.port;
    if (std::string& key = host.login.key_file; !key.empty()) {
      key = local_path(key, spec_folder, request);
      if (request.will_log_in && !request.hosts_may_be_unknown && !local && checked_keys.insert(key).second) {
        check_key_file(key, group.key_file_place, diagnostics);
      }
    }
    const Slots own =
        node.entry.slots ? Slots{.count = *node.entry.slots} : spec.procs_per_node.value_or(usual_slots);
    host.slots = flag_slots.value_or(node.procs.value_or(own));
    host.role = node.role;
    if (host.role == Role::evaluator) host.slots = {};
    hosts.push_back(std::move(host));
  }
  name_hosts(hosts, nodes, diagnostics);
  for (size_t i = 0; in_cloud && i < hosts.size(); ++i)
    place_in_cloud(hosts[i], *nodes[i].pod_host, found->tpu);

  const auto first_spare = hosts.end() - std::ranges::count(nodes, true, &NodeSpec::is_spare);
  spec.plan.spares.assign(first_spare, hosts.end());
  hosts.erase(first_spare, hosts.end());
  if (!local && !awaits_lookup && request.will_run && std::ssize(hosts) < spec.plan.min_hosts)
    diagnostics.error(spec.min_nodes_place, fmt::format("`min_nodes` is {}, but the job has only {}",
                                                        spec.plan.min_hosts, counted(hosts.size(), "host")));

  if (local && !hosts.empty()) {
    hosts = {{.name = "localhost", .address = "localhost", .slots = hosts[0].slots, .env = hosts[0].env}};
    spec.plan.transport = {Transport::Kind::local};
  }
  int64_t ranks = 0;
  for (const Host& host : hosts) ranks += host.slots.count;
  if (ranks > kMostRanks)
    diagnostics.error({}, fmt::format("a job can have at most 1,048,576 ranks, not {}", ranks));
}

}  // namespace tpurun
