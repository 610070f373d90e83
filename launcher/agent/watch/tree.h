// The processes of one task over time: what each has done, and how those that are gone ended.
// It reads nothing itself. All that it knows comes from snapshots and from what the processes have said.
#pragma once

#include <array>
#include <deque>
#include <map>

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
  bool rests_in_pool = false, has_pool_task = false;
  int pool_tasks_returned = 0;
  std::optional<int> ended_with;
  bool has_crashed = false, has_lost_reader = false;
};

/// How the peers that are gone have ended.
struct PeerTally {
  int succeeded = 0, failed = 0, unaccounted = 0;
};

/// What a process has done between the last two looks.
struct Deeds {
  bool main_ran = false, main_worked = false;
  uint64_t main_wrote = 0, main_write_calls = 0;
  uint64_t others_wrote = 0;             ///< Its other threads.
  uint64_t wrote = 0;                    ///< All of them, and the children that it has waited for.
  std::map<int, uint64_t> sent_by_port;  ///< And received, by the port that a server has in each connection.
};

struct Member {
  ProcessSnapshot seen;
  Duration last_seen{};
  Time measured{};
  Usage total, unjudged;
  std::array<uint64_t, 2> written_earlier{};  ///< At the ends of the last two spans.
  Effort effort, main_effort;
  Deeds deeds;
  MainThread main_when_close;  ///< At the last look, if that was a close one.
  std::optional<uint64_t> written_when_close;
  std::chrono::nanoseconds unjudged_main_cpu{};
  Time main_ran_at{}, others_wrote_at = -kNever;
  bool was_paused = false;                   ///< By a look at its stacks, which wakes its threads.
  std::array<uint64_t, 2> reaped_earlier{};  ///< ProcessStat::reaped_faults at the last two looks.
  bool busy = false, polls = false;
  bool is_beside = false;       ///< It is a monitor or a daemon, or the script waits for another program.
  int looks_writing_aside = 0;  ///< At which it, or its other threads, wrote while the program was at work.
  bool is_disturbed = false;    ///< tpurun has made it work, so its next measurement does not count.
  Duration rested{};            ///< For how long it has been seen not to work.
  struct {
    Duration length{}, cpu{};
  } span;  ///< The looks that are still too short, together, to measure by.
  int cpu_percent = 0;
  std::optional<PythonState> python;
  Done done = Done::no;
  bool has_had_sigterm = false;
  PeerTally forgotten_peers;  ///< Those that are no longer listed among the departed.

  pid_t pid() const { return seen.stat.pid; }
  bool is_monitor() const { return seen.identity.tool >= Tool::finite_monitor; }
  bool writes_aside_by_habit() const { return looks_writing_aside >= 2; }
  /// Not what a script only uses to start, wait for or watch one.
  bool is_program() const;
  void let_settle();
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
  /// For how long a main program, which the script has waited for, was seen beside this process.
  Duration time_beside_program(const Member& member) const;
  /// The command has exited, and so every program that has gone was waited for.
  void note_command_exit(pid_t pid);
  bool has_command_exited() const { return has_command_exited_; }
  /// When the latest process that was seen alive had started.
  Duration latest_start() const { return latest_start_; }

 private:
  Member& add(const ProcessStat& stat, Time now, Duration uptime);
  void find_bystanders();
  void forget_departed(Duration uptime);
  PeerTally tally_of(const Member& member) const;
  void count_peers(const Member& member, ProcessView& view) const;

  std::map<pid_t, Member> members_;
  std::vector<pid_t> order_;
  std::deque<Member> departed_;  ///< Recently, so that a peer that is only seen later still learns of them.
  std::vector<Member> vanished_;
  Duration latest_start_{};
  Duration program_started_{}, program_seen_{};  ///< Of the last one that has gone before the command.
  bool has_command_exited_ = false;
};

}  // namespace tpurun::agent
