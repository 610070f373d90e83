// The processes of one task over time: what each has done, and how those that are gone ended.
// It reads nothing itself. All that it knows comes from snapshots and from what the processes have said.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <utility>

#include "launcher/agent/watch/effort.h"
#include "launcher/agent/watch/snapshot.h"

namespace tpurun::agent {

/// What the hook has said of a process.
struct PythonState {
  enum class Mesh : uint8_t { unseen, entered, returned };

  int dump_fd = -1;
  std::string dump_link;
  uint64_t stdout_pipe = 0;
  bool top_level = false;  ///< No Python of the task started it.
  bool is_in_background = false;
  bool in_rendezvous = false;
  Mesh mesh = Mesh::unseen;  ///< Its latest call of a mesh rendezvous.
  bool rests_in_pool = false;
  int pool_tasks_returned = 0;
  std::optional<int> ended_with;
};

/// How the peers that are gone have ended.
struct PeerTally {
  int succeeded = 0, failed = 0, unaccounted = 0;
};

struct Member {
  ProcessSnapshot seen;
  Duration last_seen{};
  Time measured{};
  Usage total, unjudged;
  std::array<uint64_t, 2> written_earlier{};  ///< At the ends of the last two spans.
  Effort effort;
  bool busy = false;
  bool is_disturbed = false;  ///< tpurun has made it work, so its next measurement does not count.
  Duration rested{};          ///< For how long it has been seen not to work.
  struct {
    Duration length{}, cpu{};
  } span;  ///< The looks that are still too short, together, to measure by.
  int cpu_percent = 0;
  std::optional<PythonState> python;
  Done done = Done::no;
  bool has_had_sigterm = false;
  PeerTally forgotten_peers;  ///< Those that are no longer listed among the departed.

  pid_t pid() const { return seen.stat.pid; }
};

class Tree {
 public:
  /// Takes every process's counters, and notes those that have come and gone.
  void update(const Snapshot& snapshot);
  /// Sets `busy` from what has been used since the last call. `repeated_bytes` of output were no progress, so
  /// writing them and passing them on was no work.
  void judge(Time now, uint64_t repeated_bytes);
  /// Forgets what has been used since then.
  void restart_measuring(Time now);

  /// A process that is newer than the last snapshot, and may be gone already.
  Member& admit(const ProcessStat& stat, Identity identity, Time now, Duration uptime);
  void retire(pid_t pid);
  /// The process has said `done`.
  void mark_done(pid_t pid);

  Member* find(pid_t pid);
  /// Also among those that have only just gone.
  const Member* find_recent(pid_t pid) const;
  std::map<pid_t, Member>& members() { return members_; }
  /// Whether `pid` is `ancestor` or below it.
  bool descends(pid_t pid, pid_t ancestor) const;
  bool has_lost_peers(pid_t pid) const;
  std::vector<ProcessView> views() const;

  /// Pythons that went without a word since the last call, as one does that a signal kills.
  std::vector<Member> take_vanished_pythons() { return std::exchange(vanished_, {}); }
  /// When the latest process that was seen alive had started.
  Duration latest_start() const { return latest_start_; }

 private:
  Member& add(const ProcessStat& stat, Time now, Duration uptime);
  void forget_departed(Duration uptime);
  PeerTally tally_of(const Member& member) const;
  void count_peers(const Member& member, ProcessView& view) const;

  std::map<pid_t, Member> members_;
  std::vector<pid_t> order_;
  std::deque<Member> departed_;  ///< Recently, so that a peer that is only seen later still learns of them.
  std::vector<Member> vanished_;
  Duration latest_start_{};
};

}  // namespace tpurun::agent
