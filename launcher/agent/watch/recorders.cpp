#include "launcher/agent/watch/recorder.h"

#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

/// A recorder that the user has made large is read less often, so that the job is not slowed.
constexpr Duration kShortestPause = 1s, kLongestPause = 5s;
constexpr size_t kEntriesEachSecond = 400;

int64_t wall_microseconds() {
  return std::chrono::duration_cast<std::chrono::microseconds>(
             std::chrono::system_clock::now().time_since_epoch())
      .count();
}

}  // namespace

void Recorders::hear(const Start& task, int pid, std::string_view verb, std::string_view details,
                     const std::function<void()>& acknowledge) {
  const std::vector<std::string_view> fields = words(details);
  const auto number = [&](size_t i) { return number_in<int>(fields[i], -1); };
  if (verb == "member" && fields.size() == 3) {
    const RankLog log({task.task, pid, number(0)}, number(1), task.world_size, number_in(fields[2]));
    report_(ranks_.insert_or_assign(pid, log).first->second.state());
  }
  const auto rank = ranks_.find(pid);
  if (rank != ranks_.end() && verb == "group" && fields.size() == 2)
    rank->second.join(std::string(fields[0]), number(1));
  if (rank != ranks_.end() && (verb == "capturing" || verb == "captured")) {
    rank->second.set_capturing(verb == "capturing");
    report_(rank->second.state());
  }
  // Any reading that is under way must end first.
  if (verb == "capturing") reading_.run([] { return true; }, [acknowledge](bool) { acknowledge(); });
  if (verb == "exec") leave(pid);
  if (verb != "failing") return;
  read(pid, [this, pid, acknowledge] {
    if (const auto failed = ranks_.find(pid); failed != ranks_.end())
      failed->second.fail(wall_microseconds());
    leave(pid);
    acknowledge();
  });
}

void Recorders::leave(int pid) {
  auto rank = ranks_.extract(pid);
  if (!rank) return;
  rank.mapped().leave();
  report_(rank.mapped().state());
}

void Recorders::read(int pid, std::function<void()> then) {
  struct Reading {
    int pid = 0, fd = 0;
    std::optional<RecorderEntries> entries;
    bool is_gone = false;
  };
  std::vector<Reading> wanted;
  for (const auto& [each, log] : ranks_) {
    if (pid == 0 || each == pid) wanted.push_back({each, log.is_capturing() ? -1 : log.server_fd()});
  }
  if (wanted.empty()) return then();
  const auto read_all = [wanted] {
    std::vector<Reading> readings = wanted;
    for (Reading& reading : readings) {
      if (reading.fd >= 0) reading.entries = read_recorder(reading.pid, reading.fd);
      reading.is_gone = !reading.entries && stat_of(reading.pid).dead();
    }
    return readings;
  };
  reading_.run(read_all, [this, then = std::move(then)](std::vector<Reading> readings) {
    size_t most_entries = 0;
    for (Reading& reading : readings) {
      if (reading.is_gone) leave(reading.pid);
      const auto rank = ranks_.find(reading.pid);
      if (rank == ranks_.end() || !reading.entries) continue;
      most_entries = std::max(most_entries, reading.entries->size());
      if (rank->second.update(*std::move(reading.entries), wall_microseconds()))
        report_(rank->second.state());
      for (const Arrivals& arrivals : rank->second.take_arrivals(wall_microseconds())) report_(arrivals);
    }
    next_read_ = monotonic_now() + std::clamp(Duration(most_entries * 1000 / kEntriesEachSecond),
                                              kShortestPause, kLongestPause);
    then();
  });
}

void Recorders::refresh(const std::function<void()>& then) {
  read(0, [this, then] {
    for (const auto& entry : ranks_) report_(entry.second.state());
    then();
  });
}

std::optional<double> Recorders::collectives_per_second(TaskId task) const {
  for (const auto& [pid, log] : ranks_) {
    if (log.state().task == task) return log.collectives_per_second();
  }
  return std::nullopt;
}

void Recorders::watch(Poller& poller) {
  if (!ranks_.empty() && !reading_.is_busy() && poller.due(next_read_)) read(0, [] {});
  reading_.watch(poller);
}

}  // namespace tpurun::agent
