// The groups of the collective runtime: forming them, and failing one on all its ranks with its first reason.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "launcher/supervisor/policies.h"
#include "runtime/wire.h"

namespace tpurun::supervision {
namespace {

constexpr int64_t kLargestGroup = 65'536;

std::vector<int> read_numbers(const std::string& text, int bound) {
  std::vector<int> numbers;
  for (const std::string_view part : split(text, ',')) {
    if (const int64_t number = parse_integer(part).value_or(-1); number >= 0 && number < bound)
      numbers.push_back(static_cast<int>(number));
  }
  return numbers;
}

std::string label_of(const Job& job, const GroupMember& member) {
  return job.name_of(job.tasks[static_cast<size_t>(member.caller.task)]);
}

void fail_group(Job& job, WorkerGroup& group, const std::string& reason) {
  if (!group.failure.empty()) return;
  group.failure = reason;
  for (auto& [rank, member] : group.members) {
    member.waits.clear();
    if (!member.gone) job.reply(member.caller, {"error", reason});
  }
}

void introduce(Job& job, WorkerGroup group) {
  Strings cards{"ok"};
  const int id = ++job.meetings.groups_formed;
  for (const auto& [rank, member] : group.members) {
    const int host = job.tasks[static_cast<size_t>(member.caller.task)].host;
    cards.insert(cards.end(), {label_of(job, member), std::to_string(host),
                               job.layout.hosts[static_cast<size_t>(host)].address, member.contact});
    job.meetings.seats[member.caller] = {id, rank};
  }
  for (const auto& [rank, member] : group.members) job.reply(member.caller, cards);
  group.since = job.now;
  job.meetings.groups[id] = std::move(group);
}

void join(Job& job, Caller caller, const Strings& fields) {
  const int64_t rank = parse_integer(fields[2]).value_or(-1);
  const int64_t size = parse_integer(fields[3]).value_or(0);
  if (rank < 0 || rank >= size || size > kLargestGroup || fields[5].size() > 128)
    return job.reply(caller, {"error", "a group can have at most 65,536 ranks"});
  job.tasks[static_cast<size_t>(caller.task)].ever_connected = true;
  const auto [entry, is_new] = job.meetings.forming.try_emplace(fields[1] + "\n" + fields[4]);
  WorkerGroup& group = entry->second;
  if (is_new) {
    group = {.size = static_cast<int>(size),
             .job_ranks = read_numbers(fields[4], job.layout.world_size),
             .since = job.now};
    for (int i = 0; fields[1] == wire::kWorld && i < job.layout.world_size; ++i) group.job_ranks.push_back(i);
  }
  const GroupMember member{caller, fields[5]};
  if (size != group.size || group.members.contains(static_cast<int>(rank))) {
    const std::string reason = fmt::format(
        "the ranks disagree: {} joins the group `{}` as rank {} of {}, but {}", label_of(job, member),
        fields[1], rank, size,
        size != group.size ? fmt::format("others say that it has {}", group.size) : "that place is taken");
    job.reply(caller, {"error", reason});
    fail_group(job, group, reason);
    job.meetings.forming.erase(entry);
    return;
  }
  group.members[static_cast<int>(rank)] = member;
  if (std::cmp_equal(group.members.size(), size))
    introduce(job, std::move(job.meetings.forming.extract(entry).mapped()));
}

/// What follows for the wait of `waiter` from the state of `other`.
void compare(Job& job, WorkerGroup& group, const GroupMember& waiter, int other_rank) {
  const GroupMember& other = group.members.at(other_rank);
  for (const auto& [lane, wait] : waiter.waits) {
    // Only the waiter can tell whether that one called before it went.
    if ((other.gone || other.left_after) && std::ranges::count(wait.unconnected, other_rank) > 0)
      job.reply(waiter.caller, {"gone", std::to_string(other_rank)});
    if (lane != wire::kCollectiveLane) continue;
    if (other.left_after && *other.left_after < wait.number)
      return fail_group(job, group,
                        fmt::format("{} lost its peer: {} has left without calling it", call_name(wait),
                                    label_of(job, other)));
    // Calls that differ may have chosen algorithms that never meet.
    const auto theirs = other.waits.find(lane);
    if (theirs != other.waits.end() && theirs->second.number == wait.number &&
        theirs->second.call != wait.call) {
      return fail_group(
          job, group,
          fmt::format("the ranks disagree: {} called {}, but {} called {}", label_of(job, other),
                      theirs->second.call, label_of(job, waiter), wait.call));
    }
  }
}

void note(Job& job, WorkerGroup& group, int rank, const Strings& fields) {
  GroupMember& member = group.members.at(rank);
  const auto is = [&](const char* verb, size_t size) { return fields.size() == size && fields[0] == verb; };
  const auto number = [&](size_t i) { return parse_integer(fields[i]).value_or(0); };
  if (is("wait", 6) && group.failure.empty() && member.waits.size() < 2 * group.members.size()) {
    member.waits[fields[1]] = {number(2), fields[3], read_numbers(fields[4], group.size),
                               read_numbers(fields[5], group.size), job.now};
    for (int other = 0; other < group.size; ++other) compare(job, group, member, other);
  }
  if (is("resume", 2)) member.waits.erase(fields[1]);
  if (is("fail", 2)) fail_group(job, group, fields[1]);
  if (is("waited", 3)) {
    member.waited = Duration(std::clamp<int64_t>(number(1), 0, kNever.count()));
    member.long_waits = number(2);
  }
  if (!is("leave", 2) && !fields.empty()) return;
  member.waits.clear();
  member.gone = fields.empty();
  if (!member.gone) member.left_after = number(1);
  for (const auto& [other, waiter] : group.members) compare(job, group, waiter, rank);
}

}  // namespace

std::string call_name(const GroupWait& wait) { return wait.call.substr(0, wait.call.find(" (")); }

void on_group_message(Job& job, Caller caller, const Strings& fields) {
  Meetings& meetings = job.meetings;
  const auto seat = meetings.seats.find(caller);
  if (seat == meetings.seats.end()) {
    if (fields.size() == 6 && fields[0] == "join") return join(job, caller, fields);
    if (!fields.empty()) return job.reply(caller, {"error", "tpurun does not know this call"});
    for (auto& [name, group] : meetings.forming)
      std::erase_if(group.members, [&](const auto& entry) { return entry.second.caller == caller; });
    std::erase_if(meetings.forming, [](const auto& entry) { return entry.second.members.empty(); });
    return;
  }
  const auto [id, rank] = seat->second;
  WorkerGroup& group = meetings.groups.at(id);
  note(job, group, rank, fields);
  if (!fields.empty()) return;
  meetings.seats.erase(seat);
  if (!std::ranges::all_of(group.members, [](const auto& entry) { return entry.second.gone; })) return;
  name_straggler(job, group);
  meetings.groups.erase(id);
}

void settle_groups(Job& job) {
  Meetings& meetings = job.meetings;
  for (auto& [name, group] : meetings.forming) {
    if (!meetings.failure.empty()) fail_group(job, group, meetings.failure);
    for (const int rank : group.job_ranks) {
      const TaskState& worker = job.tasks[static_cast<size_t>(rank)];
      if (worker.empty)
        fail_group(
            job, group,
            fmt::format("the group lost its peer: {} has exited without joining it", job.name_of(worker)));
    }
  }
  std::erase_if(meetings.forming, [](const auto& entry) { return !entry.second.failure.empty(); });
  for (auto& [id, group] : meetings.groups) {
    if (!meetings.failure.empty()) fail_group(job, group, meetings.failure);
  }
}

}  // namespace tpurun::supervision
