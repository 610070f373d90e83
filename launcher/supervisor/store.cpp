// The workers' calls to tpurun, and among them put, get and barrier. A wait that can no longer be met fails.
#include <fmt/core.h>

#include <span>

#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

constexpr size_t kMostStoredBytes = size_t{256} << 20;
/// What an entry costs beside its text.
constexpr size_t kEntryBytes = 128;

void put(Job& job, Clerk& clerk, Caller caller, const std::string& key, const std::string& value) {
  Meetings& meetings = job.meetings;
  const auto old = meetings.store.find(key);
  const size_t total = meetings.stored_bytes + value.size() +
                       (old == meetings.store.end() ? kEntryBytes + key.size() : -old->second.size());
  if (total > kMostStoredBytes)
    return clerk.reply(caller, {"error", "the job's store is full: it holds 256 MiB"});
  meetings.stored_bytes = total;
  meetings.store[key] = value;
  clerk.reply(caller, {"ok"});
  std::erase_if(meetings.getters, [&](const auto& getter) {
    if (getter.second == key) clerk.reply(getter.first, {"ok", value});
    return getter.second == key;
  });
}

void get(Job& job, Clerk& clerk, Caller caller, const std::string& key) {
  if (const auto found = job.meetings.store.find(key); found != job.meetings.store.end())
    return clerk.reply(caller, {"ok", found->second});
  job.meetings.getters[caller] = key;
}

void arrive_at_barrier(Job& job, Clerk& clerk, Caller caller) {
  if (!job.is_worker(caller.task))
    return clerk.reply(caller, {"error", "a barrier is for the workers, and this is a service"});
  Meetings& meetings = job.meetings;
  if (meetings.at_barrier.empty()) meetings.barrier_since = job.now;
  meetings.at_barrier[caller.task].push_back(caller);
  if (std::cmp_less(meetings.at_barrier.size(), job.layout.world_size)) return;
  ++meetings.barriers_passed;
  for (auto& [task, callers] : meetings.at_barrier) {
    clerk.reply(callers.front(), {"ok"});
    callers.pop_front();
  }
  std::erase_if(meetings.at_barrier, [](const auto& entry) { return entry.second.empty(); });
}

void withdraw(Job& job, Caller caller) {
  job.meetings.getters.erase(caller);
  const auto arrived = job.meetings.at_barrier.find(caller.task);
  if (arrived == job.meetings.at_barrier.end()) return;
  std::erase(arrived->second, caller);
  if (arrived->second.empty()) job.meetings.at_barrier.erase(arrived);
}

void fail_barrier(Job& job, Clerk& clerk, const std::string& reason) {
  for (const auto& [task, callers] : std::exchange(job.meetings.at_barrier, {})) {
    for (const Caller caller : callers) clerk.reply(caller, {"error", reason});
  }
}

}  // namespace

void on_called(Job& job, Clerk& clerk, const Called& called) {
  const Caller caller{called.task, called.line};
  const Strings& fields = called.fields;
  const auto is = [&](const char* verb, size_t size) { return fields.size() == size && fields[0] == verb; };
  if (fields.empty()) withdraw(job, caller);
  if (is("put", 3)) {
    put(job, clerk, caller, fields[1], fields[2]);
  } else if (is("get", 2)) {
    get(job, clerk, caller, fields[1]);
  } else if (is("barrier", 1)) {
    arrive_at_barrier(job, clerk, caller);
  } else {
    on_group_message(job, clerk, caller, fields);
  }
}

void settle_store(Job& job, Clerk& clerk) {
  Meetings& meetings = job.meetings;
  if (!meetings.failure.empty()) fail_barrier(job, clerk, meetings.failure);
  for (const TaskState& worker : meetings.at_barrier.empty() ? std::span<TaskState>() : job.workers()) {
    if (worker.empty)
      fail_barrier(job, clerk,
                   fmt::format("barrier #{} lost its peer: {} has exited", meetings.barriers_passed + 1,
                               job.name_of(worker)));
  }
  if (meetings.getters.empty()) return;
  // A lone worker may put the key from another of its own processes.
  const bool nobody_can_put =
      job.tasks.size() > 1 && std::ranges::count(job.tasks, false, &TaskState::empty) == 1;
  if (!nobody_can_put && meetings.failure.empty()) return;
  for (const auto& [caller, key] : std::exchange(meetings.getters, {})) {
    const std::string alone = fmt::format(
        "the wait for the key `{}` lost its peer: all others have exited without putting it", key);
    clerk.reply(caller, {"error", meetings.failure.empty() ? alone : meetings.failure});
  }
}

}  // namespace tpurun::supervision
