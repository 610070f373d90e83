// Who waits for whom in the store, the barrier and the groups.
#include <fmt/core.h>

#include <map>

#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/policies/tangle.h"
#include "launcher/supervisor/steps.h"
#include "runtime/wire.h"

namespace tpurun::supervision {
namespace {

void add_group_waits(const WorkerGroup& group, std::vector<Holdup>& waits) {
  std::map<std::string, Holdup> collectives;
  for (const auto& [id, member] : group.members) {
    for (const auto& [lane, blocked] : member.waits) {
      const bool is_collective = lane == wire::kCollectiveLane;
      Holdup& wait = is_collective ? collectives[call_name(blocked)] : waits.emplace_back();
      wait.place = "in " + (is_collective ? call_name(blocked) : lane.substr(0, lane.find(' ')));
      wait.waiters.insert(rank_of(member.caller.task));
      wait.since = std::min(wait.since, blocked.since);
      if (is_collective) continue;
      for (const MemberId peer : blocked.awaited)
        wait.missing.insert(rank_of(group.members.at(peer).caller.task));
    }
  }
  for (auto& [name, wait] : collectives) {
    for (const auto& [id, member] : group.members) {
      const auto own = member.waits.find(wire::kCollectiveLane);
      if (own == member.waits.end() || call_name(own->second) != name)
        wait.missing.insert(rank_of(member.caller.task));
    }
    waits.push_back(std::move(wait));
  }
}

class WaitingPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    for (const Holdup& wait : list_own_waits(job)) {
      if (wait.missing.empty()) continue;
      const Rank first = *wait.missing.begin();
      if (clerk.due(wait.since + job.plan.finish.linger) &&
          clerk.first_time(fmt::format("waiting for {}", number(first))))
        clerk.say(describe_holdup(job, wait));
      const Duration patience = job.plan.timeouts.rendezvous.value_or(kNever);
      const auto is_overdue = [&](Rank rank) {
        return clerk.due(job.worker(rank).motionless.end(patience, wait.since));
      };
      if (!wait.is_rendezvous || !all_of(wait.missing, is_overdue)) continue;
      return found_stall(
          job.finding(Problem::rank_missing, job.worker(first), describe_holdup(job, wait), kRendezvousHint),
          {wait.missing.begin(), wait.missing.end()});
    }
    return {};
  }
};

}  // namespace

std::vector<Holdup> list_own_waits(const Job& job) {
  const Meetings& meetings = job.meetings;
  std::vector<Holdup> waits;
  for (const auto& [id, group] : meetings.groups) add_group_waits(group, waits);
  for (const auto& [name, group] : meetings.forming) {
    Holdup& wait = waits.emplace_back(Holdup{.missing = {group.job_ranks.begin(), group.job_ranks.end()},
                                             .place = "in the rendezvous",
                                             .since = group.since,
                                             .is_rendezvous = true});
    for (const auto& [id, member] : group.members) {
      wait.waiters.insert(rank_of(member.caller.task));
      wait.missing.erase(rank_of(member.caller.task));
    }
  }
  const auto add_barrier = [&](const auto& arrived, Holdup wait) {
    if (arrived.empty()) return;
    for (const TaskState& worker : job.workers())
      (arrived.contains(worker.id) ? wait.waiters : wait.missing).insert(worker.rank());
    waits.push_back(std::move(wait));
  };
  add_barrier(meetings.at_barrier, {.place = fmt::format("in barrier #{}", meetings.barriers_passed + 1),
                                    .since = meetings.barrier_since});
  add_barrier(
      meetings.at_mpi_barrier,
      {.place = "in MPI_Init or MPI_Finalize", .since = meetings.mpi_barrier_since, .is_rendezvous = true});
  std::map<std::string, Holdup> keys;
  for (const auto& [caller, key] : meetings.getters)
    keys.try_emplace(key, Holdup{.place = fmt::format("for the key `{}`", key)})
        .first->second.waiters.insert(rank_of(caller.task));
  for (auto& [key, wait] : keys) waits.push_back(std::move(wait));
  return waits;
}

PolicyPtr waiting_policy() { return std::make_unique<WaitingPolicy>(); }

}  // namespace tpurun::supervision
