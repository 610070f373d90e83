// Who waits for whom in the store, the barrier and the groups, and who has kept the others waiting.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "launcher/supervisor/policies.h"
#include "runtime/wire.h"

namespace tpurun::supervision {
namespace {

struct Wait {
  std::set<int> waiters, missing;
  std::string place;
  Time since = kNever;
  bool is_rendezvous = false;
};

void add_group_waits(const WorkerGroup& group, std::vector<Wait>& waits) {
  std::map<std::string, Wait> collectives;
  for (const auto& [rank, member] : group.members) {
    for (const auto& [lane, blocked] : member.waits) {
      const bool is_collective = lane == wire::kCollectiveLane;
      Wait& wait = is_collective ? collectives[call_name(blocked)] : waits.emplace_back();
      wait.place = "in " + (is_collective ? call_name(blocked) : lane.substr(0, lane.find(' ')));
      wait.waiters.insert(member.caller.task);
      wait.since = std::min(wait.since, blocked.since);
      for (const int peer : is_collective ? std::vector<int>{} : blocked.awaited)
        wait.missing.insert(group.members.at(peer).caller.task);
    }
  }
  for (auto& [name, wait] : collectives) {
    for (const auto& [rank, member] : group.members) {
      const auto own = member.waits.find(wire::kCollectiveLane);
      if (own == member.waits.end() || call_name(own->second) != name)
        wait.missing.insert(member.caller.task);
    }
    waits.push_back(std::move(wait));
  }
}

std::vector<Wait> list_waits(const Job& job) {
  const Meetings& meetings = job.meetings;
  std::vector<Wait> waits;
  for (const auto& [id, group] : meetings.groups) add_group_waits(group, waits);
  for (const auto& [name, group] : meetings.forming) {
    Wait& wait = waits.emplace_back(Wait{.missing = {group.job_ranks.begin(), group.job_ranks.end()},
                                         .place = "in the rendezvous",
                                         .since = group.since,
                                         .is_rendezvous = true});
    for (const auto& [rank, member] : group.members) {
      wait.waiters.insert(member.caller.task);
      wait.missing.erase(member.caller.task);
    }
  }
  const auto add_barrier = [&](const auto& arrived, Wait wait) {
    if (arrived.empty()) return;
    for (const TaskState& worker : job.workers())
      (arrived.contains(worker.id) ? wait.waiters : wait.missing).insert(worker.id);
    waits.push_back(std::move(wait));
  };
  add_barrier(meetings.at_barrier, {.place = fmt::format("in barrier #{}", meetings.barriers_passed + 1),
                                    .since = meetings.barrier_since});
  add_barrier(
      meetings.at_mpi_barrier,
      {.place = "in MPI_Init or MPI_Finalize", .since = meetings.mpi_barrier_since, .is_rendezvous = true});
  std::map<std::string, Wait> keys;
  for (const auto& [caller, key] : meetings.getters)
    keys.try_emplace(key, Wait{.place = fmt::format("for the key `{}`", key)})
        .first->second.waiters.insert(caller.task);
  for (auto& [key, wait] : keys) waits.push_back(std::move(wait));
  return waits;
}

std::string describe(const Wait& wait) {
  return fmt::format(
      "{} {} {}{}", name_ranks({wait.waiters.begin(), wait.waiters.end()}),
      wait.waiters.size() == 1 ? "waits" : "wait", wait.place,
      wait.missing.empty() ? "" : " for " + name_ranks({wait.missing.begin(), wait.missing.end()}));
}

}  // namespace

std::optional<Finding> describe_waits(const Job& job) {
  const std::vector<Wait> waits = list_waits(job);
  if (waits.empty()) return std::nullopt;
  Strings parts;
  std::set<int> missing;
  for (const Wait& wait : waits) {
    parts.push_back(describe(wait));
    missing.insert(wait.missing.begin(), wait.missing.end());
  }
  // One that is itself waiting is only an echo.
  for (const Wait& wait : waits)
    std::erase_if(missing, [&](int rank) { return wait.waiters.contains(rank); });
  parts.resize(std::min<size_t>(parts.size(), 6));
  if (missing.empty()) return Finding{.message = join(parts, "; ")};
  return job.finding("", job.tasks[static_cast<size_t>(*missing.begin())], join(parts, "; "));
}

void watch_waits(Job& job) {
  for (const Wait& wait : list_waits(job)) {
    if (wait.missing.empty()) continue;
    if (job.due(wait.since + job.plan.finish.linger) &&
        job.first_time(fmt::format("waiting for {}", *wait.missing.begin())))
      job.say(Notice::Level::info, describe(wait));
    const Duration patience = job.plan.timeouts.rendezvous.value_or(kNever);
    const bool all_idle =
        wait.is_rendezvous && std::ranges::all_of(wait.missing, [&](int rank) {
          return job.due(job.tasks[static_cast<size_t>(rank)].motionless.end(patience, wait.since));
        });
    if (!all_idle) continue;
    return add_stacks_and_end(
        job,
        job.finding("rank-missing", job.tasks[static_cast<size_t>(*wait.missing.begin())], describe(wait),
                    kRendezvousHint),
        {wait.missing.begin(), wait.missing.end()});
  }
}

void name_straggler(Job& job, const WorkerGroup& group) {
  constexpr int64_t kSeveralWaits = 5;
  std::vector<const GroupMember*> members;
  members.reserve(group.members.size());
  for (const auto& [rank, member] : group.members) members.push_back(&member);
  if (members.size() < 2 || !group.failure.empty()) return;
  // The one that comes last is the one that never waits.
  std::ranges::sort(members, {}, &GroupMember::waited);
  const GroupMember& slowest = *members[0];
  const Duration lost = members[1]->waited - slowest.waited;
  const Duration life = job.now - group.since;
  const TaskState& task = job.tasks[static_cast<size_t>(slowest.caller.task)];
  if (lost < 1s || lost * 5 < life || lost < slowest.waited || members[1]->long_waits < kSeveralWaits) return;
  if (!job.first_time(fmt::format("straggler {}", task.id))) return;
  job.warn(
      job.finding("straggler", task,
                  fmt::format("the others kept waiting for {}: each for {} or more of {}", job.name_of(task),
                              format_duration(lost), format_duration(life)),
                  "look for a slower or busier host, more data on that rank, or work that only it does"));
}

}  // namespace tpurun::supervision
