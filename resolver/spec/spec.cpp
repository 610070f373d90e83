#include "resolver/spec/spec.h"

#include <array>
#include "resolver/spec/requirements.h"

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
      {"rendezvous", [&](const Reader& r) { timeouts.rendezvous = optional(r); }},
      {"stall", [&](const Reader& r) { timeouts.stall = optional(r); }},
      {"silence", [&](const Reader& r) { timeouts.silence = optional(r); }},
      {"kill", [&](const Reader& r) { timeouts.kill = read_deadline(r, true); }},
      {"grace", [&](const Reader& r) { timeouts.grace = read_deadline(r, true); }},
  });
}

std::string read_path(const Reader& reader) {
  std::string path = reader.text();
  if (contains(path, "://"))
    reader.mismatch("a path on the hosts", "tpurun cannot see what is written to a URL");
  return path;
}

void read_finish(const Reader& reader, Spec& spec) {
  Finish& finish = spec.plan.finish;
  reader.fields({
      {"when",
       [&](const Reader& r) {
         finish.when = static_cast<Finish::When>(r.choice({"auto", "all", "chief"}).value_or(0));
         spec.says_when = true;
       }},
      {"file", [&](const Reader& r) { finish.file = read_path(r); }},
      {"line", [&](const Reader& r) { finish.line = r.line_pattern(); }},
      {"linger", [&](const Reader& r) { finish.linger = r.duration(); }},
      {"limit", [&](const Reader& r) { finish.limit = r.duration(); }},
  });
}

Strings read_outputs(const Reader& reader) {
  Strings paths;
  for (const Reader& item : reader.items()) {
    if (!item.is_map()) {
      paths.push_back(read_path(item));
      continue;
    }
    const size_t before = paths.size();
    item.fields({
        {"path", [&](const Reader& r) { paths.push_back(read_path(r)); }},
        {"fetch",
         [&](const Reader& r) {
           if (r.boolean()) r.mismatch("false", "outputs are checked on the hosts, and stay there");
         }},
    });
    if (paths.size() == before) item.diagnostics().error(item.place(), "this output has no `path`");
  }
  return paths;
}

Frameworks read_frameworks(const Reader& reader) {
  const Strings names{"auto", "none", "torch", "xla", "jax", "tensorflow"};
  Frameworks chosen{.automatic = reader.items().empty()};
  bool none = false;
  const std::array flags{&chosen.automatic, &none,       &chosen.torch,
                         &chosen.xla,       &chosen.jax, &chosen.tensorflow};
  for (const Reader& item : reader.items()) {
    if (const auto index = item.choice(names)) *flags.at(*index) = true;
  }
  if (none && reader.items().size() > 1) reader.mismatch("either `none` or a list of frameworks");
  return chosen;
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
          {"tpu",
           [&](const Reader& r) {
             spec.tpu = read_tpu(r);
             spec.tpu_place = r.place();
           }},
          {"require", [&](const Reader& r) { plan.require = read_requirements(r); }},
          {"procs_per_node", [&](const Reader& r) { spec.procs_per_node = read_slots(r); }},
          {"ssh", [&](const Reader& r) { spec.ssh = read_ssh(r); }},
          {"transport", [&](const Reader& r) { plan.transport = read_transport(r); }},
          {"env", [&](const Reader& r) { plan.env = r.variables(); }},
          {"forward_env", [&](const Reader& r) { spec.forward_env = read_forward_env(r); }},
          {"workdir", [&](const Reader& r) { plan.workdir = {r.text(), true}; }},
          {"activate", [&](const Reader& r) { plan.activate = read_lines(r); }},
          {"outputs", [&](const Reader& r) { plan.outputs = read_outputs(r); }},
          {"framework", [&](const Reader& r) { plan.frameworks = read_frameworks(r); }},
          {"services", [&](const Reader& r) { spec.services = read_services(r); }},
          {"finish", [&](const Reader& r) { read_finish(r, spec); }},
          {"timeouts", [&](const Reader& r) { read_timeouts(r, plan.timeouts); }},
      });
  if (spec.nodes && !spec.hostfile.empty()) {
    diagnostics.error(spec.hostfile_place, "`nodes` and `hostfile` both name the hosts", "keep one of them");
  }
  return spec;
}

}  // namespace tpurun
