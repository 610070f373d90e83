#include "resolver/spec/spec.h"

#include <array>

namespace tpurun {
namespace {

Transport read_transport(const Reader& reader) {
  if (reader.is_list()) return {Transport::Kind::command, reader.command().arguments};
  constexpr std::array kKinds{Transport::Kind::automatic, Transport::Kind::libssh2, Transport::Kind::openssh};
  return {kKinds.at(reader.choice({"auto", "libssh2", "openssh"}).value_or(0))};
}

/// For the waits that guarantee that tpurun returns, and so cannot be switched off.
Duration read_deadline(const Reader& reader, bool zero_allowed = false) {
  const auto parsed = parse_duration(reader.node().text);
  if (parsed == kNever || (parsed == 0ms && !zero_allowed)) {
    reader.mismatch("a real length of time", "this wait always has a deadline; give a long one instead");
    return kNever;
  }
  return reader.duration(zero_allowed);
}

void read_timeouts(const Reader& reader, Timeouts& timeouts) {
  const auto optional = [](const Reader& r) {
    const Duration duration = r.duration();
    return duration == kNever ? std::nullopt : std::optional(duration);
  };
  reader.fields({
      {"connect", [&](const Reader& r) { timeouts.connect = read_deadline(r); }},
      {"host", [&](const Reader& r) { timeouts.host = read_deadline(r); }},
      {"job", [&](const Reader& r) { timeouts.job = optional(r); }},
      {"kill", [&](const Reader& r) { timeouts.kill = read_deadline(r, true); }},
      {"grace", [&](const Reader& r) { timeouts.grace = read_deadline(r, true); }},
  });
}

Strings read_forward_env(const Reader& reader) {
  Strings names;
  for (const Reader& item : reader.items()) {
    std::string name = item.text();
    if (!name.empty() && check_variable_name(name, item.place(), item.diagnostics()))
      names.push_back(std::move(name));
  }
  return names;
}

std::string read_lines(const Reader& reader) {
  Strings lines;
  for (const Reader& item : reader.items()) lines.push_back(item.text());
  return join(lines, "\n");
}

}  // namespace

Spec read_spec(const Node& root, Diagnostics& diagnostics) {
  Spec spec;
  Plan& plan = spec.plan;
  Reader(root, "", diagnostics)
      .fields({
          {"name", [&](const Reader& r) { plan.name = r.text(); }},
          {"command",
           [&](const Reader& r) {
             plan.command = r.command();
             spec.has_command = true;
           }},
          {"nodes", [&](const Reader& r) { spec.nodes = read_nodes(r); }},
          {"hostfile",
           [&](const Reader& r) {
             spec.hostfile = r.text();
             spec.hostfile_place = r.place();
           }},
          {"procs_per_node", [&](const Reader& r) { spec.procs_per_node = read_slots(r); }},
          {"ssh", [&](const Reader& r) { spec.ssh = read_ssh(r); }},
          {"transport", [&](const Reader& r) { plan.transport = read_transport(r); }},
          {"env", [&](const Reader& r) { plan.env = r.variables(); }},
          {"forward_env", [&](const Reader& r) { spec.forward_env = read_forward_env(r); }},
          {"workdir", [&](const Reader& r) { plan.workdir = {r.text(), true}; }},
          {"activate", [&](const Reader& r) { plan.activate = read_lines(r); }},
          {"timeouts", [&](const Reader& r) { read_timeouts(r, plan.timeouts); }},
      });
  if (spec.nodes && !spec.hostfile.empty()) {
    diagnostics.error(spec.hostfile_place, "`nodes` and `hostfile` both name the hosts", "keep one of them");
  }
  return spec;
}

}  // namespace tpurun
