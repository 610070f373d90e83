#include "resolver/hosts/slurm.h"

#include <fmt/format.h>

#include "resolver/plan/plan.h"

namespace tpurun {
namespace {

/// "2(x3),1" is 2, 2, 2 and 1.
std::vector<int> parse_task_counts(std::string_view text, const Place& place, Diagnostics& diagnostics) {
  std::vector<int> counts;
  for (std::string_view group : split(text, ',')) {
    std::optional<int> hosts = 1;
    if (const size_t repeat = group.find("(x"); repeat != std::string_view::npos && group.ends_with(')')) {
      hosts = parse_count(group.substr(repeat + 2, group.size() - repeat - 3), "a number of nodes",
                          kMostHosts, place, diagnostics);
      group = group.substr(0, repeat);
    }
    const std::optional<int> tasks = parse_count(group, "a number of tasks", kMostRanks, place, diagnostics);
    if (!hosts || !tasks ||
        !check_host_count(counts.size() + static_cast<size_t>(*hosts), place, diagnostics))
      return {};
    counts.insert(counts.end(), static_cast<size_t>(*hosts), *tasks);
  }
  return counts;
}

}  // namespace

SlurmWait explain_pending(const std::string& reason) {
  struct Meaning {
    const char *part, *sentence;
    bool is_hopeless;
  };
  // The first that is part of the reason counts.
  constexpr std::array<Meaning, 16> kMeanings{{
      {"PartitionNodeLimit", "the partition does not have or allow so many nodes", true},
      {"PartitionTimeLimit", "`time` is over the partition's limit", true},
      {"PartitionConfig", "it asks for more nodes, time or resources than the partition allows", true},
      {"BadConstraints", "no node meets its constraints", true},
      {"DependencyNeverSatisfied", "a job that it depends on has failed", true},
      {"Invalid", "its account or its QOS is not valid", true},
      {"PerJob", "it asks for more than one job of yours may have", true},
      {"Limit", "your jobs have reached a limit of your account or QOS", false},
      {"Grp", "your group's jobs have reached a limit", false},
      {"Resources", "it is next, and the nodes are busy", false},
      {"Priority", "other jobs are ahead of it", false},
      {"Partition", "the partition is not taking jobs", false},
      {"Held", "it is held, until `scontrol release`", false},
      {"Dependency", "it depends on another job", false},
      {"BeginTime", "it may not begin yet", false},
      {"ReqNodeNotAvail", "nodes that it needs are down, drained or reserved", false},
  }};
  if (reason.empty() || reason == "None" || reason == "Prolog") return {};
  const Meaning* known =
      find_first(kMeanings, [&](const Meaning& each) { return contains(reason, each.part); });
  return known != nullptr ? SlurmWait{fmt::format("{} ({})", known->sentence, reason), known->is_hopeless}
                          : SlurmWait{reason};
}

HostEntries read_allocation(const std::function<std::string(const char*)>& variable, const Place& named_at,
                            Diagnostics& diagnostics) {
  const std::string list = variable("SLURM_JOB_NODELIST");
  if (list.find_first_not_of(", \t\n") == std::string::npos) {
    diagnostics.error(named_at, "`slurm: true` needs a Slurm allocation, and SLURM_JOB_NODELIST is not set",
                      kAllocationHelp);
    return {};
  }
  if (parse_integer(variable("SLURM_HET_SIZE")).value_or(1) > 1) {
    diagnostics.error(named_at,
                      "this is a heterogeneous Slurm job, and `slurm: true` would use only its first part",
                      "list the nodes of all parts under `nodes`, where tpurun logs in with SSH");
    return {};
  }
  HostEntries entries =
      parse_host_list(list, AfterColon::slots, flag_place("SLURM_JOB_NODELIST=" + list), diagnostics);
  // Where no tasks were asked for, SLURM_TASKS_PER_NODE only counts the CPUs, and srun starts one on each
  // node.
  const std::string tasks = variable("SLURM_TASKS_PER_NODE");
  if (entries.empty() || tasks.empty() ||
      (variable("SLURM_NTASKS") + variable("SLURM_NTASKS_PER_NODE")).empty())
    return entries;

  const Place place = flag_place("SLURM_TASKS_PER_NODE=" + tasks);
  const std::vector<int> counts = parse_task_counts(tasks, place, diagnostics);
  if (!counts.empty() && counts.size() != entries.size()) {
    diagnostics.error(place,
                      fmt::format("this counts the tasks of {}, but the allocation has {}",
                                  counted(counts.size(), "node"), entries.size()),
                      "run tpurun from the batch script itself, not under srun");
  }
  for (size_t i = 0; i < std::min(counts.size(), entries.size()); ++i) entries[i].slots = counts[i];
  return entries;
}

}  // namespace tpurun
