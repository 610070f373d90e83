#include "launcher/transport/shells.h"

#include <fmt/format.h>

namespace tpurun {
namespace {

/// One task with all that the job has on the node, whatever the allocation has asked for each of its tasks.
Strings srun_command(const Host& host, bool with_terminal) {
  Strings arguments{"env"};
  for (const char* name :
       {"SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_SOCKET", "SLURM_NTASKS_PER_GPU",
        "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_GPUS", "SLURM_GPUS_PER_TASK",
        "SLURM_TRES_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_CPUS_PER_GPU", "SLURM_GPU_BIND",
        "SLURM_TRES_BIND", "SLURM_DISTRIBUTION", "SLURM_HOSTFILE", "SLURM_LABELIO"})
    append(arguments, {"-u", name});
  append(arguments, {"srun", "--nodes=1", "--ntasks=1", "--nodelist=" + host.address, "--overlap", "--whole",
                     "--cpu-bind=none", "--mpi=none", "--export=ALL", "--job-name=tpurun", "--quiet",
                     with_terminal ? "--pty" : "--unbuffered"});
  return arguments;
}

Failure ended(const char* program, int exit_code, std::string_view errors, const char* hint) {
  const std::string said = last_words(errors);
  return {Problem::transport,
          fmt::format("{} ended with status {}{}", program, exit_code, said.empty() ? "" : ": " + said),
          hint};
}

}  // namespace

/// An image's user may have no home that it can write in.
Strings pod_command(Strings kubectl, const std::string& pod, bool with_terminal) {
  append(kubectl, {"exec", with_terminal ? "-it" : "-i", pod, "--container=tpurun", "--", "sh", "-c",
                   R"([ -w "$HOME" ] || export HOME=/tmp; exec "$@")", "sh"});
  return kubectl;
}

Strings transport_command(const Transport& transport, const Host& host, bool with_terminal) {
  if (transport.kind == Transport::Kind::srun) {
    Strings command = srun_command(host, with_terminal);
    if (!transport.job.empty()) command.push_back("--jobid=" + transport.job);
    return command;
  }
  if (const Pods::Known* pod = find_by(transport.pods.known, host.address, &Pods::Known::address))
    return pod_command(transport.pods.kubectl, pod->name, with_terminal);
  return mapped(transport.command,
                [&](const std::string& word) { return replace_all(word, "{host}", host.address); });
}

Failure explain_command_exit(int exit_code, std::string_view errors) {
  return ended("the transport command", exit_code, errors,
               "it must run the words after it on the host, with stdin and stdout connected");
}

Failure explain_kubectl_exit(int exit_code, std::string_view errors) {
  Failure failure = ended("kubectl", exit_code, errors, "");
  if (contains(errors, "Forbidden"))
    return {Problem::kubernetes, failure.reason, "`tpurun check` names each right that is missing"};
  return failure;
}

Failure explain_srun_exit(int exit_code, std::string_view errors) {
  return ended("srun", exit_code, errors,
               "the host must be in a running allocation, under Slurm's name for it; `transport: openssh` "
               "does without srun");
}

}  // namespace tpurun
