#include "launcher/agent/watch/tree.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/file.h"

namespace tpurun::agent {
namespace {

/// Siblings that start within this time of each other, and live side by side, were started together.
constexpr Duration kStartedTogether = 60s;
constexpr size_t kMostDeparted = 1024;
/// Less proves no idleness. Shorter looks add up, since `tpurun status` in a loop makes every look short.
constexpr Duration kShortestSpan = 200ms;

size_t read_kind(pid_t pid) {
  std::string command = read_file(proc_path(pid, "cmdline")).value_or("");
  std::erase_if(command, [](char c) { return c >= '0' && c <= '9'; });
  return command.empty() ? 0 : std::hash<std::string>{}(command);
}

bool are_peers(const Member& a, const Member& b) {
  const bool alike = a.kind == 0 || b.kind == 0 ? a.python && b.python : a.kind == b.kind;
  const bool siblings = a.stat.parent == b.stat.parent || a.stat.parent == 0 || b.stat.parent == 0;
  return alike && siblings && std::chrono::abs(a.stat.started - b.stat.started) <= kStartedTogether &&
         a.last_seen >= b.stat.started && b.last_seen >= a.stat.started;
}

/// These only wait for work that goes on elsewhere.
bool hides_its_work(const std::string& name) {
  static const std::set<std::string> kNames{"docker", "podman", "nerdctl", "kubectl", "sudo", "ssh", "srun"};
  return kNames.contains(name);
}

void take_look(Member& member, Duration elapsed) {
  const Usage used = std::exchange(member.unjudged, {});
  const bool worked = member.effort.spend(used, elapsed);
  member.rested = worked ? 0ms : member.rested + elapsed;
  member.busy = worked || (member.busy && member.rested < kShortestSpan);

  member.span.length += elapsed;
  member.span.cpu += used.cpu;
  if (member.span.length < kShortestSpan) return;
  member.cpu_percent = static_cast<int>(member.span.cpu * 100 / member.span.length);
  member.written_earlier = {member.written, member.written_earlier[0]};
  member.span = {};
}

}  // namespace

Member* Tree::find(pid_t pid) {
  const auto found = members_.find(pid);
  return found != members_.end() ? &found->second : nullptr;
}

Member& Tree::admit(pid_t pid) {
  const auto [entry, is_new] = members_.try_emplace(pid);
  Member& member = entry->second;
  if (is_new) {
    member.stat =
        read_process(pid).value_or(ProcessStat{.pid = pid, .name = "python", .started = time_since_boot()});
    member.kind = read_kind(pid);
    member.measured = monotonic_now();
  }
  member.last_seen = time_since_boot();
  return member;
}

void Tree::update(const Snapshot& snapshot, const std::function<void()>& hear_last_words) {
  std::vector<pid_t> present;
  for (const ProcessStat& stat : snapshot.tree_of(keeper_)) {
    if (stat.dead()) continue;
    if (const Member* known = find(stat.pid); known != nullptr && known->stat.started != stat.started)
      members_.erase(stat.pid);
    const auto [entry, is_new] = members_.try_emplace(stat.pid);
    if (is_new) entry->second.measured = snapshot.time() - (time_since_boot() - stat.started);
    measure(entry->second, stat);
    present.push_back(stat.pid);
    latest_start_ = std::max(latest_start_, stat.started);
  }
  const std::set<pid_t> seen(present.begin(), present.end());
  std::vector<pid_t> gone;
  for (const auto& [pid, member] : members_) {
    if (seen.contains(pid)) continue;
    // One that spoke after the snapshot was taken, or whose parent went while it was, is still there.
    const auto now = read_process(pid);
    (now && !now->dead() && now->started == member.stat.started ? present : gone).push_back(pid);
  }
  order_ = std::move(present);
  if (!gone.empty()) hear_last_words();
  for (const pid_t pid : gone) {
    if (auto entry = members_.extract(pid)) retire(std::move(entry.mapped()));
  }
}

void Tree::measure(Member& member, const ProcessStat& stat) {
  const Duration now = time_since_boot();
  // A young process may not have called exec yet. Reading the command line of one in disk wait can block.
  const bool may_have_changed =
      member.kind == 0 || stat.name != member.stat.name || member.last_seen - stat.started < 1s;
  if (may_have_changed && stat.state != 'D') member.kind = read_kind(stat.pid);
  member.stat = stat;
  member.last_seen = now;

  const std::optional<std::string> io = read_file(proc_path(stat.pid, "io"));
  member.readable = io || errno != EACCES || !read_process(stat.pid).value_or(ProcessStat{}).has_memory;
  const auto field = [&](const char* name) {
    return static_cast<uint64_t>(parse_integer(proc_field(io.value_or(""), name)).value_or(0));
  };
  const uint64_t written = field("wchar");
  // The last two see reads from mapped files.
  const Usage total{stat.cpu, field("rchar") + written + field("read_bytes") + (stat.major_faults * 4096)};
  member.unjudged.cpu += total.cpu - std::min(member.total.cpu, total.cpu);
  member.unjudged.bytes += total.bytes - std::min(member.total.bytes, total.bytes);
  member.total = total;
  member.written = written;
}

void Tree::retire(Member member) {
  member.open = {};
  if (member.python && !member.python->ended_with) vanished_.push_back(member);
  const Duration now = time_since_boot();
  const auto matters = [&](const Member& gone) {
    return now - gone.last_seen < 5s ||
           std::ranges::any_of(members_, [&](auto& live) { return are_peers(gone, live.second); });
  };
  if (++retirements_ % 64 == 0) std::erase_if(departed_, [&](const Member& gone) { return !matters(gone); });
  if (departed_.size() < kMostDeparted) departed_.push_back(std::move(member));
}

bool Tree::judge(Snapshot& snapshot, bool thorough) {
  const auto elapsed = [&](const Member& member) {
    return std::max<Duration>(snapshot.time() - member.measured, 0ms);
  };
  const bool look_closer =
      thorough || std::ranges::none_of(members_, [&](const auto& entry) {
        return Effort(entry.second.effort).spend(entry.second.unjudged, elapsed(entry.second));
      });
  for (auto& [pid, member] : members_) {
    if (look_closer) member.open = read_open_files(pid);
    for (const uint64_t inode : look_closer ? member.open.sockets : std::vector<uint64_t>{}) {
      const auto socket = snapshot.sockets().find(inode);
      if (socket != snapshot.sockets().end()) member.unjudged.bytes += socket->second.new_bytes;
    }
    take_look(member, elapsed(member));
    member.measured = snapshot.time();
  }
  return look_closer;
}

void Tree::restart_measuring(Time now) {
  for (auto& [pid, member] : members_) {
    member.unjudged = {};
    member.measured = now;
  }
}

bool Tree::descends(pid_t pid, pid_t ancestor) const {
  for (size_t depth = 0; pid != ancestor && depth <= members_.size(); ++depth) {
    const auto found = members_.find(pid);
    if (found == members_.end()) return false;
    pid = found->second.stat.parent;
  }
  return pid == ancestor;
}

bool Tree::has_lost_peers(pid_t pid) const {
  return std::ranges::any_of(departed_,
                             [&](const Member& gone) { return are_peers(members_.at(pid), gone); });
}

void Tree::count_peers(const Member& member, ProcessView& view) const {
  pid_t lowest = member.stat.pid;
  bool any = false;
  for (const auto& [pid, other] : members_) {
    if (pid == member.stat.pid || !are_peers(member, other)) continue;
    lowest = std::min(lowest, pid);
    any = true;
  }
  for (const Member& gone : departed_) {
    if (!are_peers(member, gone)) continue;
    any = true;
    ++(!gone.python                   ? view.peers_unaccounted
       : gone.python->ended_with == 0 ? view.peers_succeeded
                                      : view.peers_failed);
  }
  view.peer_group = any ? lowest : 0;
}

std::vector<ProcessView> Tree::views() const {
  std::vector<ProcessView> views;
  for (const pid_t pid : order_) {
    if (!members_.contains(pid)) continue;
    const Member& member = members_.at(pid);
    const ProcessStat& stat = member.stat;
    ProcessView view{
        .pid = pid,
        .parent = stat.parent,
        .name = stat.name,
        .busy = member.busy,
        .has_worked = member.total.cpu >= 500ms || member.written >= size_t{1} << 20,
        .disk_wait = stat.state == 'D',
        .suspended = stat.state == 'T' || stat.state == 't',
        .unseen = hides_its_work(stat.name) || !member.readable,
        .engaged = !member.open.accelerators.empty() || (member.python && member.python->in_rendezvous),
        .main_ended = member.python && member.python->ended_with};
    count_peers(member, view);
    views.push_back(std::move(view));
  }
  return views;
}

}  // namespace tpurun::agent
