#include "launcher/supervisor/policies/tangle.h"

namespace tpurun::supervision {
namespace {

constexpr int64_t kMemoryNoise = int64_t{1} << 20;
/// As for idleness. A rank that serves PyTorch's store is never quite silent.
constexpr uint64_t kChatterEachSecond = 8192, kChatter = 32768;
constexpr size_t kMostPlaces = 4096;

size_t fingerprint(const ProcessStack& process, const ThreadStack& thread) {
  std::string text = process.name;
  for (const Frame& frame : thread.frames) text += frame.function + std::to_string(frame.line);
  return std::hash<std::string>{}(thread.frames.empty() ? text + join(thread.native, " ") : text);
}

uint64_t gain(uint64_t& total, uint64_t now) { return now - std::min(std::exchange(total, now), now); }

}  // namespace

bool Movement::look_at(const TaskAnswer& worker, const std::set<int>& waiting_pids, bool does_all_wait,
                       Duration elapsed) {
  Trace& trace = traces_[worker.task];
  bool has_moved = false;
  int64_t memory = 0;
  uint64_t all_bytes = 0;
  uint64_t python_bytes = 0;
  const auto note = [&](const ProcessStack& process, const ThreadStack& thread) {
    has_moved = trace.places.size() >= kMostPlaces ||
                trace.places.insert(fingerprint(process, thread)).second || has_moved;
  };
  for (const ProcessStack& process : worker.stacks) {
    if (process.is_beside && !process.is_busy) continue;
    all_bytes += process.all_bytes;
    // A rank that waits for a call in the background may be at work meanwhile.
    if (waiting_pids.contains(process.pid) && !main_thread(process).frames.empty())
      note(process, main_thread(process));
    if (does_all_wait || waiting_pids.contains(process.pid)) continue;
    for (const ThreadStack& thread : process.threads) note(process, thread);
    memory += std::clamp<int64_t>(process.memory_bytes, 0, int64_t{1} << 46);
    python_bytes += process.python_bytes;
    has_moved = has_moved || (process.is_busy && process.threads.empty());
  }
  if (memory < trace.least_memory - kMemoryNoise || memory > trace.most_memory + kMemoryNoise) {
    has_moved = true;
    trace.least_memory = std::min(trace.least_memory, memory);
    trace.most_memory = std::max(trace.most_memory, memory);
  }
  // Output that only repeats itself is no movement. It is counted a moment after it is written.
  const uint64_t repeated = gain(trace.repeated_bytes, worker.repeated_bytes);
  const uint64_t allowed =
      kChatter + (3 * repeated) + (kChatterEachSecond * static_cast<uint64_t>(elapsed / 1s));
  has_moved = gain(trace.python_bytes, python_bytes) > 2 * repeated || has_moved;
  return gain(trace.all_bytes, all_bytes) > allowed || has_moved;
}

bool Movement::look(const Job& job, const Tangle& tangle, const Answers& stacks) {
  const Duration elapsed = job.now - std::exchange(looked_at_, job.now);
  std::map<TaskId, std::set<int>> waiting_pids;
  std::set<TaskId> at_large;
  int64_t entered = 0;
  bool has_moved = false;
  bool has_unsure_waiter = false;
  for (const auto& [rank, party] : tangle.parties) {
    for (const GroupProgress& group :
         party.record != nullptr ? party.record->what.groups : std::vector<GroupProgress>{})
      entered += group.entered & INT32_MAX;
    const bool waits = tangle.waiters.contains(rank);
    waits ? void(waiting_pids[party.task].insert(party.pid)) : void(at_large.insert(party.task));
    has_moved = has_moved || (!waits && party.seen.waits_for_accelerator);
    has_unsure_waiter = has_unsure_waiter || (party.seen.is_busy && !party.seen.call.empty());
    // Where no rank is seen to be missing, such a thread may be what all of them wait for.
    has_moved = has_moved || (party.seen.polls && tangle.culprits.empty() && party.record == nullptr);
  }
  // A rank that spins in MPI at every look may be in another call each time, unless the others are idle.
  const auto is_busy = [&](Rank rank) { return !job.task(tangle.parties.at(rank).task).waiting.since; };
  has_moved =
      has_moved || (has_unsure_waiter && (tangle.culprits.empty() || any_of(tangle.culprits, is_busy)));
  has_moved = std::exchange(entered_, entered) != entered || has_moved;
  for (const TaskAnswer& worker : answers_of(stacks, [&](TaskId task) { return job.is_worker(task); })) {
    const bool does_all_wait = waiting_pids.contains(worker.task) && !at_large.contains(worker.task);
    const bool is_unseen = any_of(job.task(worker.task).activity.processes, &ProcessView::unseen);
    has_moved = look_at(worker, waiting_pids[worker.task], does_all_wait, elapsed) || is_unseen || has_moved;
  }
  return has_moved;
}

}  // namespace tpurun::supervision
