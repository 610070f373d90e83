// The truth about the device: what the workers have really opened, against what their hosts have.
#include <fmt/core.h>

#include <map>
#include <set>
#include <span>

#include "launcher/supervisor/policies/shared.h"

namespace tpurun::supervision {
namespace {

/// Hosts that do the same thing are seen to do it at slightly different times, and share one warning.
constexpr Duration kGathering = 2s;

struct HostUse {
  int present = 0;
  std::string kind;
  std::set<std::string> opened;
  bool all_have_one = true, is_hidden = false;
  Time last_opened{};
  Time without_since = kNever;  ///< When a worker was known to compute without.
  int first = 0;                ///< Its first rank.
};

bool has_accelerator(const Job& job, const TaskState& worker) {
  const Placement& placement = job.layout.hosts[static_cast<size_t>(worker.host)];
  return job.plan.tpu.is_remote || placement.chips + placement.gpus > 0;
}

/// Importing a framework and preparing data take a while, and only then is the device opened.
Time known_without_since(const Job& job, const TaskState& worker, bool job_is_over) {
  if (worker.backend) return worker.backend->what.platform == "cpu" ? worker.backend->at : kNever;
  if (!worker.worked_since) return kNever;
  return job_is_over ? job.now : *worker.worked_since + 4 * job.plan.finish.linger;
}

HostUse use_of(const Job& job, size_t host, bool job_is_over) {
  const Placement& placement = job.layout.hosts[host];
  HostUse use{placement.chips > 0 ? placement.chips : placement.gpus,
              placement.chips > 0 ? "TPU chip" : "GPU"};
  use.first = placement.first_rank;
  for (const TaskState& worker :
       job.workers().subspan(static_cast<size_t>(use.first), static_cast<size_t>(placement.workers))) {
    use.is_hidden = use.is_hidden || worker.ever_unseen;
    use.all_have_one = use.all_have_one && worker.opened;
    use.without_since = std::min(use.without_since, known_without_since(job, worker, job_is_over));
    if (!worker.opened) continue;
    use.opened.insert(worker.opened->what.files.begin(), worker.opened->what.files.end());
    use.last_opened = std::max(use.last_opened, worker.opened->at);
  }
  return use;
}

Finding describe_waste(const Job& job, const HostUse& use, const Strings& hosts) {
  const std::string have =
      fmt::format("{} {} {}{}", join_some(hosts), hosts.size() == 1 ? "has" : "have",
                  counted(static_cast<size_t>(use.present), use.kind), hosts.size() == 1 ? "" : " each");
  const TaskState& worker = job.tasks[static_cast<size_t>(use.first)];
  if (use.opened.empty()) {
    return job.finding(Problem::accelerator_unused, worker,
                       have + ", but the workers there compute ON THE CPU",
                       "check that the framework's build is for this device (jax[tpu], torch_xla, CUDA). "
                       "`require.device` makes this a failure; with `cpu` it says that this is meant");
  }
  return job.finding(
      Problem::accelerators_idle, worker,
      fmt::format("{}, but the workers there use only {}", have, use.opened.size()),
      fmt::format("for a worker on each, set `procs_per_node: {}`", use.kind == "GPU" ? "gpus" : "chips"));
}

/// Since when the host is known to waste its accelerators.
Time wasteful_since(const Job& job, const HostUse& use, bool job_is_over) {
  if (use.is_hidden) return kNever;
  if (use.opened.empty()) return use.without_since;
  if (std::cmp_greater_equal(use.opened.size() * 2, use.present)) return kNever;
  if (job_is_over) return job.now;
  return use.all_have_one ? use.last_opened + job.plan.finish.linger : kNever;
}

std::string waste_key(size_t host) { return fmt::format("waste {}", host); }

void warn_of_waste(const Job& job, Clerk& clerk, bool job_is_over) {
  if (job.plan.require.device == "cpu") return;
  std::map<std::pair<int, size_t>, std::vector<size_t>> wasteful;
  Time earliest = kNever;
  for (size_t i = 0; i < job.hosts.size(); ++i) {
    const Placement& placement = job.layout.hosts[i];
    if (placement.chips + placement.gpus == 0 || placement.workers == 0 || clerk.has_said(waste_key(i)) ||
        !job.plan.hosts[i].trains())
      continue;
    const HostUse use = use_of(job, i, job_is_over);
    const Time since = wasteful_since(job, use, job_is_over);
    if (!clerk.due(since)) continue;
    wasteful[{use.present, use.opened.size()}].push_back(i);
    earliest = std::min(earliest, since);
  }
  if (!job_is_over && !clerk.due(earliest + kGathering)) return;
  for (const auto& [counts, hosts] : wasteful) {
    Strings names;
    for (const size_t host : hosts) {
      clerk.first_time(waste_key(host));
      names.push_back(job.plan.hosts[host].name);
    }
    clerk.warn(describe_waste(job, use_of(job, hosts[0], job_is_over), names));
  }
}

void announce_device(const Job& job, Clerk& clerk) {
  const auto workers = job.workers();
  const auto& first = workers[0].opened;
  const std::string device = first ? first->what.device : "";
  const bool all =
      all_of(workers, [&](const TaskState& w) { return w.opened && w.opened->what.device == device; });
  if (!all || !clerk.first_time("device")) return;
  clerk.say(workers.size() == 1 ? "the worker is on " + upper(device)
                                : fmt::format("all {} workers are on {}", workers.size(), upper(device)));
}

/// The same line is no noise where the device that it is about is there and stays unopened.
void mark_noise(const Job& job, Clerk& clerk) {
  for (const TaskState& worker : job.workers()) {
    const std::string device = worker.noise.empty() ? "" : device_of(job, worker);
    if (device.empty() || (!worker.opened && has_accelerator(job, worker))) continue;
    for (const std::string& line : worker.noise) {
      if (clerk.first_time("noise " + line)) {
        clerk.say(
            fmt::format("as a log line, `{}` is harmless: the framework tries each "
                        "kind of device in turn. {} is on {}{}",
                        line, job.name_of(worker), upper(device),
                        worker.opened ? "" : ", and its host has nothing else"));
      }
    }
  }
}

class DevicesPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    announce_device(job, clerk);
    mark_noise(job, clerk);
    warn_of_waste(job, clerk, false);
    return {};
  }
};

}  // namespace

std::string device_of(const Job& job, const TaskState& worker) {
  if (worker.opened) return worker.opened->what.device;
  if (!worker.launched || worker.ever_unseen) return {};
  const bool said_so = worker.backend && worker.backend->what.platform == "cpu";
  // One that was stopped early may not have got to its device yet.
  const bool has_had_its_chance = worker.exited_ok() && !job.plan.tpu.is_remote;
  return !has_accelerator(job, worker) || said_so || has_had_its_chance ? "cpu" : "";
}

PolicyPtr devices_policy() { return std::make_unique<DevicesPolicy>(); }

std::optional<Finding> check_device_use(const Job& job, Clerk& clerk) {
  const std::string& wanted = job.plan.require.device;
  Ranks without;
  Ranks hidden;
  for (const TaskState& worker :
       wanted == "tpu" || wanted == "gpu" ? job.workers() : std::span<const TaskState>()) {
    if (job.plan.hosts[static_cast<size_t>(worker.host)].trains() && device_of(job, worker) != wanted)
      (worker.ever_unseen ? hidden : without).push_back(worker.rank());
  }
  if (!without.empty()) {
    const TaskState& first = job.worker(without[0]);
    return job.finding(
        Problem::device_unused, first,
        fmt::format("{} never opened a {}, which `require.device` asks for",
                    without.size() == 1 ? job.name_of(first) : name_ranks(without), upper(wanted)),
        "check that the framework's build is for this device, and that the script uses it");
  }
  if (!hidden.empty())
    clerk.warn(
        {.kind = Problem::device_unknown,
         .message = fmt::format("`require.device` could not be checked for {}, whose work tpurun cannot see",
                                name_ranks(hidden))});
  warn_of_waste(job, clerk, true);
  return std::nullopt;
}

}  // namespace tpurun::supervision
