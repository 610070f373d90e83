#include "launcher/diagnosis/fitness.h"

#include <fmt/core.h>

#include <map>

#include "base/version.h"

namespace tpurun {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
constexpr const char* kEnvironmentHint = "or name the right environment with `activate`";

void check_device(const Plan& plan, size_t index, const Prepared& host, HostProblems& problems) {
  const std::string& wanted = plan.require.device;
  const bool lacks =
      wanted == "tpu" ? host.chips == 0 && !plan.tpu.is_remote : wanted == "gpu" && host.gpus == 0;
  if (lacks && plan.hosts[index].trains()) {
    problems.push_back(
        {index, Problem::no_device,
         fmt::format("it has no {}, and `require.device` asks for one", upper(wanted)),
         wanted == "gpu"
             ? "check the driver and CUDA_VISIBLE_DEVICES, or leave the host out with --exclude"
             : "name a TPU with `tpu`; to try the job without one, use --set require.device=cpu"});
  }
  if (wanted == "cpu" || wanted == "gpu") return;
  // A TPU serves one process at a time, but not every job needs it.
  for (const ForeignProcess& holder : host.use.holders) {
    if (holder.device != "tpu") continue;
    problems.push_back({index, Problem::device_held, "the TPU is held by " + describe(holder),
                        holder.is_own ? "`tpurun clean --devices`, with the same spec or hosts, frees it"
                                      : "only that user or root can end it",
                        wanted == "tpu"});
  }
  if (!host.use.stale_lock_owner.empty() && !host.use.stale_lock_is_own) {
    problems.push_back({index, Problem::device_held,
                        fmt::format("{} has left the lock {}, which keeps other users off the TPU",
                                    host.use.stale_lock_owner, kLibtpuLock),
                        fmt::format("sudo rm {}", kLibtpuLock), false});
  }
}

/// One process can use all of a host's chips, or each can have its own. Nothing in between works.
void check_chips(const Plan& plan, size_t index, const Prepared& host, HostProblems& problems) {
  const Frameworks& chosen = plan.frameworks;
  if (host.chips < 2 || plan.require.device == "cpu" || !chosen.any()) return;
  const std::optional<PodPlace>& place = plan.hosts[index].pod_place;
  const std::string& type = place ? plan.tpu.slices[place->slice].type : host.metadata.slice.type;
  const bool wants_tpu = chosen.torch || chosen.xla || chosen.jax || plan.require.device == "tpu";
  const bool is_one_each = host.workers == host.chips * devices_per_chip(type);
  const bool runs_torch = chosen.torch || plan.launcher == Launcher::torchrun;
  if (!is_one_each && (runs_torch || (wants_tpu && host.workers > 1)))
    problems.push_back({index, Problem::accelerators_idle,
                        fmt::format("it has {}, and {} will not use them all",
                                    counted(static_cast<size_t>(host.chips), "TPU chip"),
                                    counted(static_cast<size_t>(host.workers), "worker")),
                        "set `procs_per_node: chips`", false});
  const bool knows_shape = (place && !plan.tpu.slices[place->slice].chip_grid.empty()) ||
                           !host.metadata.slice.chip_grid.empty() || plan.hosts.size() == 1;
  if (is_one_each && !knows_shape && (chosen.jax || chosen.automatic))
    problems.push_back(
        {index, Problem::tpu_topology,
         "the shape of its slice is unknown, so JAX and TorchTPU cannot be given a chip for each worker",
         "name the slice with `tpu`; with JAX, one worker on each host uses all its chips", false});
}

void check_package(const Package& wanted, size_t index, const Prepared& host, HostProblems& problems) {
  const std::string version = version_of(host, wanted.name);
  if (!version.empty() && satisfies(version, wanted.version)) return;
  const std::string install =
      wanted.name == "python"
          ? "install such a Python there"
          : "pip install " + shell_quote(wanted.name + (wanted.version == "*" ? ""
                                                        : contains("<>=!~", wanted.version.substr(0, 1))
                                                            ? wanted.version
                                                            : "==" + wanted.version));
  problems.push_back(
      {index, Problem::version,
       version.empty()
           ? fmt::format("{} is not installed, and `require` asks for it", wanted.name)
           : fmt::format("it has {} {}, and `require` asks for {}", wanted.name, version, wanted.version),
       fmt::format("{}, {}", install, kEnvironmentHint)});
}

}  // namespace

std::string describe_line_ends(const std::string& script) {
  return script + " has the line ends of Windows (CRLF), which a shell takes for part of each line";
}
std::string mend_line_ends(const std::string& script) {
  return "this mends it: sed -i 's/\\r$//' " + shell_quote(script);
}

std::string version_of(const Prepared& host, const std::string& package) {
  const Package* found = find_by(host.packages, package, &Package::name);
  return found != nullptr ? found->version : "";
}

std::string describe(const ForeignProcess& process) {
  return fmt::format("pid {} of {} ({})", process.pid, process.user, process.command);
}

HostProblems find_odd_versions(const Plan& plan, const HostFacts& hosts, const std::string& package) {
  std::map<std::string, Strings> holders;
  for (size_t i = 0; i < hosts.size(); ++i) {
    if (hosts[i] != nullptr) holders[version_of(*hosts[i], package)].push_back(plan.hosts[i].name);
  }
  holders.erase("");
  // Of versions that are equally common, the earlier host's is the usual one.
  std::string usual;
  for (const Prepared* host : hosts) {
    const auto found = host != nullptr ? holders.find(version_of(*host, package)) : holders.end();
    if (found != holders.end() && (usual.empty() || found->second.size() > holders[usual].size()))
      usual = found->first;
  }
  HostProblems problems;
  for (size_t i = 0; i < hosts.size() && !usual.empty(); ++i) {
    const std::string own = hosts[i] != nullptr ? version_of(*hosts[i], package) : usual;
    if (own == usual) continue;
    const Strings& most = holders[usual];
    problems.push_back(
        {i, Problem::version,
         fmt::format("it has {}, but {} {}",
                     own.empty() ? "no " + package : fmt::format("{} {}", package, own),
                     most.size() == 1 ? most[0] + " has" : fmt::format("{} hosts have", most.size()), usual),
         fmt::format("install {} {} there, {}", package, usual, kEnvironmentHint)});
  }
  return problems;
}

HostProblems find_unmet_requirements(const Plan& plan, const HostFacts& hosts) {
  HostProblems problems;
  std::vector<Package> wanted = plan.require.packages;
  HostFacts with_python = hosts;
  for (const Prepared*& host : with_python)
    host = host != nullptr && host->python_error.empty() ? host : nullptr;
  for (const std::string& package : plan.require.same) {
    const HostProblems odd = find_odd_versions(plan, with_python, package);
    append(problems, odd);
    // Missing everywhere is no agreement.
    if (odd.empty() && !has(wanted, package, &Package::name)) wanted.push_back({package, "*"});
  }
  for (size_t i = 0; i < hosts.size(); ++i) {
    if (hosts[i] == nullptr) continue;
    check_device(plan, i, *hosts[i], problems);
    check_chips(plan, i, *hosts[i], problems);
    if (const std::string& script = hosts[i]->crlf_script; !script.empty())
      problems.push_back({i, Problem::line_ends, describe_line_ends(script), mend_line_ends(script), false});
    if (!hosts[i]->tools_error.empty()) {  // Only a warning, since many jobs use none of them.
      problems.push_back(
          {i, Problem::no_room,
           "its workers may lack tpurun-ctl, the Python hook and the runtime: " + hosts[i]->tools_error,
           "free some space there", false});
    }
    if (with_python[i] != nullptr) {
      for (const Package& package : wanted) check_package(package, i, *hosts[i], problems);
    } else if (!wanted.empty() || !plan.require.same.empty()) {
      problems.push_back({i, Problem::version, "its versions cannot be read: " + hosts[i]->python_error,
                          fmt::format("install Python 3 there, {}", kEnvironmentHint)});
    }
  }
  return problems;
}

HostProblems judge_survey(size_t host, const Surveyed& survey, const std::string& workdir, Duration skew) {
  HostProblems problems;
  if (!workdir.empty() && !survey.can_write)
    problems.push_back({host, Problem::workdir, "the work folder " + workdir + " cannot be written",
                        "change its owner, unless the job writes elsewhere", false});
  if (survey.free_disk >= 0 && survey.free_disk < 1024 * kMebibyte) {
    problems.push_back(
        {host, Problem::disk,
         fmt::format("the work folder's disk has only {} free", format_bytes(survey.free_disk)),
         "free some space, or change `workdir`", survey.can_write && survey.free_disk < 16 * kMebibyte});
  }
  if (survey.free_shared_memory <= 64 * kMebibyte) {
    problems.push_back(
        {host, Problem::shared_memory,
         fmt::format("/dev/shm has only {} free, and data loaders die of SIGBUS when it fills",
                     format_bytes(std::max<int64_t>(survey.free_shared_memory, 0))),
         "clear it, or enlarge it: mount -o remount,size=8G /dev/shm, or --shm-size for a container", false});
  }
  if (const Duration gap = std::chrono::abs(skew); gap > 2s) {
    // Beyond five minutes, Google's and Amazon's storage refuse signed requests.
    problems.push_back({host, Problem::clock,
                        fmt::format("its clock is {} {} this machine's", format_duration(gap),
                                    skew > 0ms ? "ahead of" : "behind"),
                        "turn time synchronisation on: timedatectl set-ntp true", gap > 5min});
  }
  for (const ForeignProcess& holder : survey.use.holders) {
    if (holder.device == "gpu")
      problems.push_back({host, Problem::device_held, "a GPU is in use by " + describe(holder),
                          holder.is_own ? "`tpurun clean --devices` ends it" : "expect less free memory",
                          false});
  }
  for (const ForeignProcess& stray : survey.strays)
    problems.push_back({host, Problem::stray, "a run that died has left " + describe(stray),
                        "`tpurun clean` ends it", false});
  return problems;
}

}  // namespace tpurun
