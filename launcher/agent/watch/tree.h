// The processes of one task over time: what each has done, and how those that are gone ended.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <utility>

#include "launcher/agent/watch/effort.h"
#include "launcher/agent/watch/open_files.h"
#include "launcher/agent/watch/snapshot.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// What the hook has said of a process.
struct PythonState {
  int dump_fd = -1;
  std::string dump_link;
  uint64_t stdout_pipe = 0;
  bool top_level = false;  ///< No Python of the task started it.
  bool in_rendezvous = false;
  std::optional<int> ended_with;
};

struct Member {
  ProcessStat stat;
  size_t kind = 0;  ///< Equal for command lines that differ only in their numbers; 0 if unknown.
  Duration last_seen{};
  Time measured{};
  Usage total;
  uint64_t written = 0;
  std::array<uint64_t, 2> written_earlier{};  ///< At the ends of the last two spans.
  bool readable = true;
  Effort effort;
  Usage unjudged;
  bool busy = false;
  Duration rested{};  ///< For how long it has been seen not to work.
  struct {
    Duration length{}, cpu{};
  } span;  ///< The looks that are still too short, together, to measure by.
  int cpu_percent = 0;
  OpenFiles open;
  std::optional<PythonState> python;
};

class Tree {
 public:
  explicit Tree(pid_t keeper) : keeper_(keeper) {}

  /// Reads every process's counters, and notes those that have come and gone.
  /// `hear_last_words` runs before any is given up as gone.
  void update(const Snapshot& snapshot, const std::function<void()>& hear_last_words);
  /// Sets `busy` from what has been used since the last call. Traffic on sockets costs more to find out,
  /// so it is left out while the task is plainly busy, unless `thorough`. Returns whether it was looked at.
  bool judge(Snapshot& snapshot, bool thorough);
  /// Forgets what has been used since then.
  void restart_measuring(Time now);

  /// A process that has spoken, which may be newer than the last update, or gone already.
  Member& admit(pid_t pid);
  Member* find(pid_t pid);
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
  void measure(Member& member, const ProcessStat& stat);
  void retire(Member member);
  void count_peers(const Member& member, ProcessView& view) const;

  pid_t keeper_;
  std::map<pid_t, Member> members_;
  std::vector<pid_t> order_;
  std::vector<Member> departed_, vanished_;
  size_t retirements_ = 0;
  Duration latest_start_{};
};

}  // namespace tpurun::agent
