// Reading a PyTorch process's flight recorder from outside, and following its collectives over time.
#pragma once

#include <map>
#include <set>

#include "launcher/agent/work_queue.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

struct RecorderEntry {
  Collective call;
  int64_t began = 0;  ///< In microseconds since 1970.
  bool has_ended = false;
};
using RecorderEntries = std::vector<RecorderEntry>;

/// Nothing unless it is a recorder's dump.
std::optional<RecorderEntries> parse_recorder(std::string_view json);
/// Asks the server that this descriptor of the process leads to. Nothing if it does not answer; it blocks for
/// two seconds at most.
std::optional<RecorderEntries> read_recorder(int pid, int fd);

/// One rank. All times are in microseconds since 1970.
class RankLog {
 public:
  RankLog(Recorded who, int server_fd, int world_size, int64_t now);

  int server_fd() const { return server_fd_; }
  const Recorded& state() const { return state_; }
  void join(const std::string& group, int size);
  /// Returns whether a long wait has begun or ended.
  bool update(RecorderEntries entries, int64_t now);
  /// A collective that has timed out has ended, but is still where the rank was held up.
  void fail(int64_t now);
  /// Reading NCCL's recorder queries CUDA events, which spoils the capture of a graph. What is known is
  /// forgotten meanwhile, since it would go stale.
  void set_capturing(bool is_capturing);
  bool is_capturing() const { return is_capturing_; }
  void leave() { state_.has_left = true; }
  /// Those that are due to be sent.
  std::vector<Arrivals> take_arrivals(int64_t now);
  std::optional<double> collectives_per_second() const { return rate_; }

 private:
  struct Group {
    int size = 0;
    std::map<std::string, int64_t> entered;  ///< By back end.
    std::vector<Arrivals::Arrival> unsent;
  };
  void list_groups();
  void measure_rate(int64_t now);

  Recorded state_;
  int server_fd_, world_size_;
  int64_t joined_at_, sent_at_;
  std::map<std::string, Group> groups_;
  std::optional<RecorderEntry> last_;
  std::map<int64_t, int64_t> counts_;  ///< How many it had entered at each recent look.
  std::optional<double> rate_;
  bool is_capturing_ = false;
};

// When the agent reads the flight recorders of its workers, and what it tells of them.

class Recorders {
 public:
  explicit Recorders(std::function<void(const Report&)> report) : report_(std::move(report)) {}

  /// What a process has said; runtime/wire.h has the words. `acknowledge` lets it go on.
  void hear(const Start& task, int pid, std::string_view verb, std::string_view details,
            const std::function<void()>& acknowledge);
  /// Reports how every rank stands now.
  void refresh(const std::function<void()>& then);
  /// Whether the process is known to wait in a collective.
  bool is_waiting(int pid) const { return ranks_.contains(pid) && ranks_.at(pid).state().awaited; }
  std::optional<double> collectives_per_second(TaskId task) const;
  void watch(Poller& poller);

 private:
  /// Reads one process's, or with 0 all.
  void read(int pid, std::function<void()> then);
  void leave(int pid);

  std::function<void(const Report&)> report_;
  std::map<int, RankLog> ranks_;  ///< By pid.
  WorkQueue reading_;
  Time next_read_{};
};

}  // namespace tpurun::agent
