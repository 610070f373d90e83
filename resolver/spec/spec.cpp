#include "resolver/spec/spec.h"

#include <array>
#include "resolver/spec/requirements.h"
#include "resolver/spec/schedulers.h"
#include "resolver/spec/workflow.h"

namespace tpurun {
namespace {

Transport read_transport(const Reader& reader) {
  if (reader.is_list()) return {Transport::Kind::command, reader.command().arguments};
  constexpr std::array kKinds{Transport::Kind::automatic, Transport::Kind::libssh2, Transport::Kind::openssh,
                              Transport::Kind::srun};
  return {kKinds.at(reader.choice({"auto", "libssh2", "openssh", "srun"}).value_or(0))};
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
      {"collective", [&](const Reader& r) { timeouts.collective = optional(r); }},
      {"kill", [&](const Reader& r) { timeouts.kill = read_deadline(r, true); }},
      {"grace", [&](const Reader& r) { timeouts.grace = read_deadline(r, true); }},
  });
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

Frameworks read_frameworks(const Reader& reader) {
  const Strings names{"auto", "none", "torch", "xla", "jax", "tensorflow", "mpi"};
  Frameworks chosen{.automatic = reader.items().empty()};
  bool none = false;
  const std::array flags{&chosen.automatic,  &none,      &chosen.torch, &chosen.xla, &chosen.jax,
                         &chosen.tensorflow, &chosen.mpi};
  for (const Reader& item : reader.items()) {
    if (const auto index = item.choice(names)) *flags.at(*index) = true;
  }
  if (none && reader.items().size() > 1) reader.mismatch("either `none` or a list of frameworks");
  return chosen;
}

Container read_container(const Reader& reader) {
  Container container;
  const auto read_image = [&](const Reader& r) {
    container.image = r.text();
    if (container.image.starts_with('-') || words(container.image).size() > 1)
      r.mismatch("the name of an image", "the engine's own flags go under `args`");
  };
  if (!reader.is_map()) {
    read_image(reader);
    return container;
  }
  reader.fields({
      {"image", read_image},
      {"engine",
       [&](const Reader& r) {
         container.engine = r.choice({"docker", "podman"}) == 1 ? "podman" : "docker";
       }},
      {"args",
       [&](const Reader& r) {
         if (!r.is_list()) r.mismatch("a list of words", "as in [--volume, /data:/data]");
         for (const Reader& item : r.items()) container.arguments.push_back(item.text());
       }},
      {"sudo", [&](const Reader& r) { container.sudo = r.boolean(); }},
  });
  if (container.image.empty()) reader.diagnostics().error(reader.place(), "this container has no `image`");
  return container;
}

void check_one_source_of_hosts(const Spec& spec, Diagnostics& diagnostics) {
  if (spec.nodes && !spec.hostfile.empty())
    diagnostics.error(spec.hostfile_place, "`nodes` and `hostfile` both name the hosts", "keep one of them");
  if (spec.tpu && spec.tpu->is_for_instances && (spec.nodes || !spec.hostfile.empty()))
    diagnostics.error(spec.tpu_place, "`instances` names the hosts, but others are named too",
                      "keep one of them");
  if ((spec.pods || spec.batch) &&
      (spec.nodes || !spec.hostfile.empty() || spec.tpu || spec.slurm || (spec.pods && spec.batch)))
    diagnostics.error(spec.scheduler_place, "this asks a scheduler for the hosts, but others are named too",
                      "keep one of them");
  if (spec.slurm && (spec.nodes || !spec.hostfile.empty() || spec.tpu))
    diagnostics.error(spec.slurm_place, "`slurm` takes the hosts of the allocation, but others are named too",
                      "keep one of them");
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

using Fields = std::vector<Reader::Field>;

Reader noting(const Reader& reader, Place& place) {
  place = reader.place();
  return reader;
}

void read_cloud(const Reader& reader, TpuWish (*read)(const Reader&), Spec& spec) {
  if (spec.tpu)
    reader.diagnostics().error(reader.place(), "`tpu` and `instances` both name the hosts",
                               "keep one of them");
  spec.tpu = read(noting(reader, spec.tpu_place));
}

Fields where_it_runs(Spec& spec) {
  Plan& plan = spec.plan;
  return {
      {"nodes", [&](const Reader& r) { spec.nodes = read_nodes(r); },
       "Hosts, such as user@host:port or n[01-16]."},
      {"hostfile", [&](const Reader& r) { spec.hostfile = noting(r, spec.hostfile_place).text(); },
       "A hostfile of Open MPI, MPICH, DeepSpeed, Horovod or PBS."},
      {"tpu", [&](const Reader& r) { read_cloud(r, read_tpu, spec); },
       "A Cloud TPU, a queued resource, an instance group, or a list of slices."},
      {"instances", [&](const Reader& r) { read_cloud(r, read_instances, spec); },
       "Compute Engine machines, by name, group or labels."},
      {"slurm",
       [&](const Reader& r) {
         r.is_map() ? void(spec.batch = read_batch(noting(r, spec.scheduler_place)))
                    : void(spec.slurm = noting(r, spec.slurm_place).boolean());
       },
       "The allocation to ask Slurm for, or true for the one that tpurun runs in."},
      {"kubernetes", [&](const Reader& r) { spec.pods = read_kubernetes(noting(r, spec.scheduler_place)); },
       "The pods to ask Kubernetes for."},
      {"spares",
       [&](const Reader& r) {
         if (!r.items().empty()) spec.spares = read_nodes(noting(r, spec.spares_place));
       },
       "Hosts that take the place of one that is lost."},
      {"min_nodes",
       [&](const Reader& r) {
         plan.min_hosts = noting(r, spec.min_nodes_place).count(kMostHosts).value_or(0);
       },
       "The fewest hosts with which an attempt starts."},
      {"queue", [&](const Reader& r) { plan.queue = read_queue(noting(r, spec.queue_place)); },
       "Wait until the hosts are free of your other queued runs."},
      {"via", [&](const Reader& r) { plan.via = read_via(r); },
       "A steady machine on which tpurun itself runs."},
      {"require", [&](const Reader& r) { plan.require = read_requirements(r); },
       "What every host must have."},
      {"procs_per_node", [&](const Reader& r) { spec.procs_per_node = read_slots(r); },
       "A number, cpus, gpus or chips."},
      {"launch", [&](const Reader& r) { spec.launches_on_chief = r.choice({"all", "chief"}) == 1; },
       "Where the command runs; chief is for one that starts its own workers."},
      {"ssh", [&](const Reader& r) { spec.ssh = read_ssh(r); }, "How to log in."},
      {"transport",
       [&](const Reader& r) { plan.transport = read_transport(noting(r, spec.transport_place)); },
       "auto, libssh2, openssh, srun, or a command."},
      {"container", [&](const Reader& r) { plan.container = read_container(r); },
       "An image in which the workers run."},
  };
}

Fields how_it_runs(Spec& spec) {
  Plan& plan = spec.plan;
  return {
      {"env", [&](const Reader& r) { plan.env = r.variables(); }, "Variables; $VAR expands on the host."},
      {"forward_env", [&](const Reader& r) { spec.forward_env = read_forward_env(r); },
       "Names or globs to copy from tpurun's environment."},
      {"workdir", [&](const Reader& r) { plan.workdir = {r.text(), true}; },
       "Where the workers start; it takes {name} and {run}."},
      {"sync", [&](const Reader& r) { plan.sync = read_sync(noting(r, spec.sync_place)); },
       "A folder that is copied to the work folder first."},
      {"data", [&](const Reader& r) { plan.data = read_data(noting(r, spec.data_place)); },
       "Folders or buckets' prefixes that each host keeps for all runs."},
      {"setup", [&](const Reader& r) { read_setup(r, plan); }, "Shell that runs once on each host."},
      {"activate", [&](const Reader& r) { plan.activate = r.lines(); },
       "Shell whose environment the command gets."},
      {"outputs", [&](const Reader& r) { plan.outputs = read_outputs(r); },
       "What the job must write; it is fetched."},
      {"checkpoints",
       [&](const Reader& r) {
         plan.checkpoints = read_checkpoints(noting(r, spec.checkpoints_place));
         spec.says_here =
             has(r.node().entries, "here", [](const Node::Entry& entry) { return lower(entry.key); });
       },
       "The folder in which the job saves; it is copied, and restored for each attempt."},
      {"logs", [&](const Reader& r) { read_logs(r, plan); }, "How large each log may grow."},
      {"framework", [&](const Reader& r) { plan.frameworks = read_frameworks(r); },
       "Whose variables are set."},
      {"services", [&](const Reader& r) { spec.services = read_services(r); },
       "Servers that run beside the workers."},
      {"ports", [&](const Reader& r) { spec.ports = read_ports(r); },
       "Ports of the chief that are brought to this machine."},
      {"finish", [&](const Reader& r) { read_finish(r, spec); }, "When the job counts as finished."},
      {"fail",
       [&](const Reader& r) {
         r.fields({{"line", [&](const Reader& line) { plan.failing_line = line.line_pattern(); }}});
       },
       "A line of output that fails the job."},
      {"timeouts", [&](const Reader& r) { read_timeouts(r, plan.timeouts); },
       "Durations such as 90, 5m or off."},
      {"restart", [&](const Reader& r) { plan.restart = read_restart(r); }, "When all workers start again."},
      {"hooks", [&](const Reader& r) { plan.hooks = read_hooks(r); }, "Shell that runs on this machine."},
      {"on_disconnect",
       [&](const Reader& r) { spec.continues_on_disconnect = r.choice({"stop", "continue"}) == 1; },
       "What the job does when this machine falls silent."},
  };
}

}  // namespace

Spec read_spec(const Reader& root) {
  Spec spec;
  const auto read_command = [&](const Reader& r) {
    spec.plan.command = noting(r, spec.command_place).command();
    spec.has_command = true;
  };
  Fields fields{{"name", [&](const Reader& r) { spec.plan.name = r.text(); },
                 "The job's name; the file's stem by default."},
                {"command", read_command, "A shell string, or a list that is executed as it is."}};
  for (const Fields& more : {where_it_runs(spec), how_it_runs(spec)})
    fields.insert(fields.end(), more.begin(), more.end());
  root.fields(fields);
  check_one_source_of_hosts(spec, root.diagnostics());
  return spec;
}

}  // namespace tpurun
