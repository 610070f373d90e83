// The groups of the collective runtime: forming them, and failing one on all its ranks with its first reason.
#include <fmt/core.h>

#include "launcher/supervisor/policies/shared.h"
#include "launcher/supervisor/steps.h"
#include "runtime/wire.h"

namespace tpurun::supervision {
namespace {

constexpr int64_t kLargestGroup = 65'536;

template <Id T>
std::vector<T> read_ids(const std::string& text, int bound) {
  std::vector<T> ids;
  for (const std::string_view part : split(text, ',')) {
    if (const int64_t id = number_in(part, -1); id >= 0 && id < bound) ids.push_back(static_cast<T>(id));
  }
  return ids;
}

std::string label_of(const Job& job, const GroupMember& member) {
  return job.name_of(job.task(member.caller.task));
}

void fail_group(Clerk& clerk, WorkerGroup& group, const std::string& reason) {
  if (!group.failure.empty()) return;
  group.failure = reason;
  for (auto& [member_id, member] : group.members) {
    member.waits.clear();
    if (!member.gone) clerk.reply(member.caller, {"error", reason});
  }
}

void introduce(Job& job, Clerk& clerk, WorkerGroup group) {
  Strings cards{"ok"};
  const int id = ++job.meetings.groups_formed;
  for (const auto& [member_id, member] : group.members) {
    const int host = job.task(member.caller.task).host;
    append(cards, {label_of(job, member), std::to_string(host),
                   job.layout.hosts[static_cast<size_t>(host)].address, member.contact});
    job.meetings.seats[member.caller] = {id, member_id};
  }
  for (const auto& [member_id, member] : group.members) clerk.reply(member.caller, cards);
  group.since = job.now;
  job.meetings.groups[id] = std::move(group);
}

void join(Job& job, Clerk& clerk, Caller caller, const Strings& fields) {
  const int64_t rank = number_in(fields[2], -1);
  const int64_t size = number_in(fields[3]);
  if (rank < 0 || rank >= size || size > kLargestGroup || fields[5].size() > 128)
    return clerk.reply(caller, {"error", "a group can have at most 65,536 ranks"});
  job.task(caller.task).ever_connected = true;
  const auto [entry, is_new] = job.meetings.forming.try_emplace(fields[1] + "\n" + fields[4]);
  WorkerGroup& group = entry->second;
  if (is_new) {
    group = {.size = static_cast<int>(size),
             .job_ranks = read_ids<Rank>(fields[4], job.layout.world_size),
             .since = job.now};
    for (int i = 0; fields[1] == wire::kWorld && i < job.layout.world_size; ++i)
      group.job_ranks.push_back(Rank{i});
  }
  const GroupMember member{caller, fields[5]};
  const auto id = static_cast<MemberId>(rank);
  if (size != group.size || group.members.contains(id)) {
    const std::string reason = fmt::format(
        "the ranks disagree: {} joins the group `{}` as rank {} of {}, but {}", label_of(job, member),
        fields[1], rank, size,
        size != group.size ? fmt::format("others say that it has {}", group.size) : "that place is taken");
    clerk.reply(caller, {"error", reason});
    fail_group(clerk, group, reason);
    job.meetings.forming.erase(entry);
    return;
  }
  group.members[id] = member;
  if (std::cmp_equal(group.members.size(), size))
    introduce(job, clerk, std::move(job.meetings.forming.extract(entry).mapped()));
}

/// What follows for the wait of `waiter` from the state of `other`.
void compare(const Job& job, Clerk& clerk, WorkerGroup& group, const GroupMember& waiter, MemberId other_id) {
  const GroupMember& other = group.members.at(other_id);
  for (const auto& [lane, wait] : waiter.waits) {
    // Only the waiter can tell whether that one called before it went.
    if ((other.gone || other.left_after) && has(wait.unconnected, other_id))
      clerk.reply(waiter.caller, {"gone", std::to_string(number(other_id))});
    if (lane != wire::kCollectiveLane) continue;
    if (other.left_after && *other.left_after < wait.number)
      return fail_group(clerk, group,
                        fmt::format("{} lost its peer: {} has left without calling it", call_name(wait),
                                    label_of(job, other)));
    // Calls that differ may have chosen algorithms that never meet.
    const auto theirs = other.waits.find(lane);
    if (theirs != other.waits.end() && theirs->second.number == wait.number &&
        theirs->second.call != wait.call) {
      return fail_group(
          clerk, group,
          fmt::format("the ranks disagree: {} called {}, but {} called {}", label_of(job, other),
                      theirs->second.call, label_of(job, waiter), wait.call));
    }
  }
}

void note(Job& job, Clerk& clerk, WorkerGroup& group, MemberId id, const Strings& fields) {
  GroupMember& member = group.members.at(id);
  const auto is = [&](const char* verb, size_t size) { return fields.size() == size && fields[0] == verb; };
  const auto number = [&](size_t i) { return number_in(fields[i]); };
  if (is("wait", 6) && group.failure.empty() && member.waits.size() < 2 * group.members.size()) {
    member.waits[fields[1]] = {number(2), fields[3], read_ids<MemberId>(fields[4], group.size),
                               read_ids<MemberId>(fields[5], group.size), job.now};
    for (int other = 0; other < group.size; ++other) compare(job, clerk, group, member, MemberId{other});
  }
  if (is("resume", 2)) member.waits.erase(fields[1]);
  if (is("fail", 2)) fail_group(clerk, group, fields[1]);
  if (is("waited", 3)) {
    member.waited = Duration(std::clamp<int64_t>(number(1), 0, kNever.count()));
    member.long_waits = number(2);
  }
  if (!is("leave", 2) && !fields.empty()) return;
  member.waits.clear();
  member.gone = fields.empty();
  if (!member.gone) member.left_after = number(1);
  for (const auto& [other, waiter] : group.members) compare(job, clerk, group, waiter, id);
}

}  // namespace

std::string call_name(const GroupWait& wait) { return wait.call.substr(0, wait.call.find(" (")); }

void on_group_message(Job& job, Clerk& clerk, Caller caller, const Strings& fields) {
  Meetings& meetings = job.meetings;
  const auto seat = meetings.seats.find(caller);
  if (seat == meetings.seats.end()) {
    if (fields.size() == 6 && fields[0] == "join") return join(job, clerk, caller, fields);
    if (!fields.empty()) return clerk.reply(caller, {"error", "tpurun does not know this call"});
    for (auto& [name, group] : meetings.forming)
      std::erase_if(group.members, [&](const auto& entry) { return entry.second.caller == caller; });
    std::erase_if(meetings.forming, [](const auto& entry) { return entry.second.members.empty(); });
    return;
  }
  const auto [id, member_id] = seat->second;
  WorkerGroup& group = meetings.groups.at(id);
  note(job, clerk, group, member_id, fields);
  if (!fields.empty()) return;
  meetings.seats.erase(seat);
  if (!all_of(group.members, [](const auto& entry) { return entry.second.gone; })) return;
  name_straggler(job, clerk, group);
  meetings.groups.erase(id);
}

void settle_groups(Job& job, Clerk& clerk) {
  Meetings& meetings = job.meetings;
  for (auto& [name, group] : meetings.forming) {
    if (!meetings.failure.empty()) fail_group(clerk, group, meetings.failure);
    for (const Rank rank : group.job_ranks) {
      const TaskState& worker = job.worker(rank);
      if (worker.empty)
        fail_group(
            clerk, group,
            fmt::format("the group lost its peer: {} has exited without joining it", job.name_of(worker)));
    }
  }
  std::erase_if(meetings.forming, [](const auto& entry) { return !entry.second.failure.empty(); });
  for (auto& [id, group] : meetings.groups) {
    if (!meetings.failure.empty()) fail_group(clerk, group, meetings.failure);
  }
}

void name_straggler(const Job& job, Clerk& clerk, const WorkerGroup& group) {
  constexpr int64_t kSeveralWaits = 5;
  auto members = mapped(group.members, [](const auto& entry) { return &entry.second; });
  if (members.size() < 2 || !group.failure.empty()) return;
  // The one that comes last is the one that never waits.
  std::ranges::sort(members, {}, &GroupMember::waited);
  const GroupMember& slowest = *members[0];
  const Duration lost = members[1]->waited - slowest.waited;
  const Duration life = job.now - group.since;
  const TaskState& task = job.task(slowest.caller.task);
  if (lost < 1s || lost * 5 < life || lost < slowest.waited || members[1]->long_waits < kSeveralWaits) return;
  if (!clerk.first_time(fmt::format("straggler {}", number(task.id)))) return;
  clerk.warn(job.finding(Problem::straggler, task,
                         fmt::format("the others kept waiting for {}: each for {} or more of {}",
                                     job.name_of(task), format_duration(lost), format_duration(life)),
                         kStragglerHint));
}

}  // namespace tpurun::supervision
