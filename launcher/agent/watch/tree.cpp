#include "launcher/agent/watch/tree.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

/// Siblings that start within this time of each other, and live side by side, were started together.
constexpr Duration kStartedTogether = 60s;
constexpr size_t kMostDeparted = 1024;
/// Longer than the longest time between two snapshots.
constexpr Duration kDepartedKept = 10s;
constexpr int kMostCounted = 65536;
/// Less proves no idleness. Shorter looks add up, since `tpurun status` in a loop makes every look short.
constexpr Duration kShortestSpan = 200ms;

bool are_peers(const Member& a, const Member& b) {
  const ProcessStat& first = a.seen.stat;
  const ProcessStat& second = b.seen.stat;
  const bool is_kind_known = a.seen.identity.kind != 0 && b.seen.identity.kind != 0;
  const bool alike = is_kind_known ? a.seen.identity.kind == b.seen.identity.kind : a.python && b.python;
  const bool siblings = first.parent == second.parent || first.parent == 0 || second.parent == 0;
  const bool side_by_side = a.last_seen >= second.started && b.last_seen >= first.started;
  return alike && siblings && side_by_side &&
         std::chrono::abs(first.started - second.started) <= kStartedTogether;
}

void count(const Member& gone, PeerTally& tally) {
  int* counter = &tally.unaccounted;
  if (gone.python) counter = gone.python->ended_with == 0 ? &tally.succeeded : &tally.failed;
  *counter = std::min(*counter + 1, kMostCounted);
}

uint64_t bytes_moved_since(const TcpSockets& before, const TcpSockets& now) {
  uint64_t bytes = 0;
  for (const auto& [inode, socket] : now) {
    const auto earlier = before.find(inode);
    bytes += socket.bytes - (earlier != before.end() ? std::min(earlier->second.bytes, socket.bytes) : 0);
  }
  return bytes;
}

void measure(Member& member, ProcessSnapshot process, bool is_close) {
  // A shell is credited with all that its children have read, and even `sleep` reads its libraries.
  const uint64_t read = process.identity.is_shell ? 0 : process.read;
  const Usage total{process.stat.cpu, read + process.written + process.paged_in};
  member.unjudged.cpu += total.cpu - std::min(member.total.cpu, total.cpu);
  member.unjudged.bytes += total.bytes - std::min(member.total.bytes, total.bytes);
  member.total = total;
  if (is_close) {
    member.unjudged.bytes += bytes_moved_since(member.seen.sockets, process.sockets);
  } else {
    process.open = std::move(member.seen.open);
    process.sockets = std::move(member.seen.sockets);
    process.listens = member.seen.listens;
  }
  if (std::exchange(member.is_disturbed, false)) member.unjudged = {};
  member.seen = std::move(process);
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
  member.written_earlier = {member.seen.written, member.written_earlier[0]};
  member.span = {};
}

Python role_of(const Member& member) {
  if (member.seen.identity.is_python_helper) return Python::helper;
  if (!member.python) return Python::none;
  return member.python->top_level ? Python::program : Python::child;
}

ProcessView view_of(const Member& member) {
  const ProcessSnapshot& seen = member.seen;
  const PythonState python = member.python.value_or(PythonState{});
  const auto is_dialled = [](const auto& entry) { return !entry.second.was_accepted; };
  return {.pid = member.pid(),
          .parent = seen.stat.parent,
          .name = seen.stat.name,
          .is_shell = seen.identity.is_shell,
          .busy = member.busy,
          .has_worked = member.total.cpu >= 500ms || seen.written >= size_t{1} << 20,
          .disk_wait = seen.stat.state == 'D',
          .suspended = seen.stat.is_stopped(),
          .unseen = programs::hides_its_work(seen.stat.name) ||
                    (!seen.readable && !programs::is_key_agent(seen.stat.name)),
          .engaged = !seen.open.accelerators.empty() || python.in_rendezvous,
          .main_ended = python.ended_with.has_value(),
          .python = role_of(member),
          .done = member.done,
          .in_mesh_call = python.mesh == PythonState::Mesh::entered,
          .rests_in_pool = python.rests_in_pool,
          .wait = seen.waits.main_thread,
          .cannot_wake = seen.waits.cannot_wake,
          .listens = seen.listens,
          .calls_out = std::ranges::any_of(seen.sockets, is_dialled)};
}

}  // namespace

Member* Tree::find(pid_t pid) {
  const auto found = members_.find(pid);
  return found != members_.end() ? &found->second : nullptr;
}

const Member* Tree::find_recent(pid_t pid) const {
  if (const auto live = members_.find(pid); live != members_.end()) return &live->second;
  for (const Member& gone : std::views::reverse(departed_)) {
    if (gone.pid() == pid) return &gone;
  }
  return nullptr;
}

Member& Tree::add(const ProcessStat& stat, Time now, Duration uptime) {
  const Member* known = find(stat.pid);
  if (known != nullptr && known->seen.stat.started != stat.started) retire(stat.pid);
  const auto [entry, is_new] = members_.try_emplace(stat.pid);
  Member& member = entry->second;
  if (is_new) {
    member.seen.stat = stat;
    member.measured = now - (uptime - stat.started);
    latest_start_ = std::max(latest_start_, stat.started);
  }
  if (const Member* parent = find(stat.parent); parent != nullptr && parent->done == Done::yes)
    member.done = Done::yes;
  member.last_seen = std::max(member.last_seen, uptime);
  return member;
}

Member& Tree::admit(const ProcessStat& stat, Identity identity, Time now, Duration uptime) {
  Member& member = add(stat, now, uptime);
  member.seen.identity = identity;
  return member;
}

void Tree::update(const Snapshot& snapshot) {
  order_.clear();
  for (const ProcessSnapshot& process : snapshot.processes) {
    // It has been seen to go since the snapshot was taken.
    const Member* recent = members_.contains(process.stat.pid) ? nullptr : find_recent(process.stat.pid);
    if (recent != nullptr && recent->seen.stat.started == process.stat.started) continue;
    measure(add(process.stat, snapshot.time, snapshot.uptime), process, snapshot.is_close);
    order_.push_back(process.stat.pid);
  }
  const std::set<pid_t> present(order_.begin(), order_.end());
  std::vector<pid_t> gone;
  for (const auto& [pid, member] : members_) {
    // One that has spoken since the snapshot was taken may be too young to be in it.
    if (!present.contains(pid) && member.last_seen < snapshot.uptime) gone.push_back(pid);
  }
  for (const pid_t pid : gone) retire(pid);
  forget_departed(snapshot.uptime);
}

void Tree::retire(pid_t pid) {
  auto entry = members_.extract(pid);
  if (!entry) return;
  Member& member = entry.mapped();
  member.seen = {member.seen.stat, member.seen.identity};
  if (member.python && !member.python->ended_with) vanished_.push_back(member);
  departed_.push_back(std::move(member));
}

void Tree::forget_departed(Duration uptime) {
  for (; !departed_.empty(); departed_.pop_front()) {
    const Member& gone = departed_.front();
    if (departed_.size() <= kMostDeparted && uptime - gone.last_seen < kDepartedKept) return;
    for (auto& [pid, member] : members_) {
      if (are_peers(member, gone)) count(gone, member.forgotten_peers);
    }
  }
}

void Tree::mark_done(pid_t pid) {
  for (auto& [other, member] : members_) {
    if (descends(other, pid)) {
      member.done = Done::yes;
    } else if (member.done == Done::no && descends(pid, other)) {
      member.done = Done::above;
    }
  }
}

void Tree::judge(Time now, uint64_t repeated_bytes) {
  for (auto& [pid, member] : members_) {
    // `tee` reads each byte once, and writes it twice.
    member.unjudged.bytes -= std::min(member.unjudged.bytes, 3 * repeated_bytes);
    take_look(member, std::max<Duration>(now - member.measured, 0ms));
    member.measured = std::max(member.measured, now);
  }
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
    pid = found->second.seen.stat.parent;
  }
  return pid == ancestor;
}

PeerTally Tree::tally_of(const Member& member) const {
  PeerTally tally = member.forgotten_peers;
  for (const Member& gone : departed_) {
    if (are_peers(member, gone)) count(gone, tally);
  }
  return tally;
}

bool Tree::has_lost_peers(pid_t pid) const {
  ProcessView view;
  count_peers(members_.at(pid), view);
  return view.peers_succeeded + view.peers_failed + view.peers_unaccounted > 0;
}

void Tree::count_peers(const Member& member, ProcessView& view) const {
  PeerTally tally = tally_of(member);
  pid_t lowest = member.pid();
  bool has_live_peer = false;
  for (const auto& [pid, other] : members_) {
    if (pid != member.pid() && !are_peers(member, other)) continue;
    lowest = std::min(lowest, pid);
    has_live_peer = has_live_peer || pid != member.pid();
    // A pool's process outlives its tasks, so there the end of a task is the end of a peer.
    if (other.python)
      tally.succeeded = std::min(tally.succeeded + other.python->pool_tasks_returned, kMostCounted);
  }
  view.peers_succeeded = tally.succeeded;
  view.peers_failed = tally.failed;
  view.peers_unaccounted = tally.unaccounted;
  view.peer_group = has_live_peer || tally.succeeded + tally.failed + tally.unaccounted > 0 ? lowest : 0;
}

std::vector<ProcessView> Tree::views() const {
  std::vector<ProcessView> views;
  const auto add_view = [&](const Member& member) {
    count_peers(member, views.emplace_back(view_of(member)));
  };
  for (const pid_t pid : order_) {
    if (members_.contains(pid)) add_view(members_.at(pid));
  }
  // A process that is too young to have been measured has only just done something.
  const std::set<pid_t> measured(order_.begin(), order_.end());
  for (const auto& [pid, member] : members_) {
    if (measured.contains(pid)) continue;
    add_view(member);
    views.back().busy = true;
  }
  return views;
}

}  // namespace tpurun::agent
