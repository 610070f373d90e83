#include "launcher/agent/watch/tree.h"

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

uint64_t gain(uint64_t before, uint64_t now) { return now - std::min(before, now); }

void measure_closely(Member& member, const ProcessSnapshot& process) {
  Deeds& deeds = member.deeds;
  for (const auto& [inode, socket] : process.sockets) {
    const auto earlier = member.seen.sockets.find(inode);
    const uint64_t bytes =
        gain(earlier != member.seen.sockets.end() ? earlier->second.bytes : 0, socket.bytes);
    member.unjudged.bytes += bytes;
    // A new connection may only be another try.
    if (bytes > 0 && earlier != member.seen.sockets.end())
      deeds.sent_by_port[socket.was_accepted ? socket.local_port : socket.remote_port] += bytes;
  }
  const MainThread before = std::exchange(member.main_when_close, process.main);
  const std::optional<uint64_t> written = std::exchange(member.written_when_close, process.written);
  if (!written) return;
  deeds.main_wrote = gain(before.written, process.main.written);
  deeds.main_write_calls = gain(before.write_calls, process.main.write_calls);
  if (process.stat.threads > 1 && process.stat.reaped_faults == member.seen.stat.reaped_faults)
    deeds.others_wrote = gain(*written + deeds.main_wrote, process.written);
}

void measure(Member& member, ProcessSnapshot process, const Snapshot& snapshot) {
  // A shell is credited with all that its children have read, and even `sleep` reads its libraries.
  const uint64_t read = process.identity.is_shell ? 0 : process.read;
  const Usage total{process.stat.cpu, read + process.written + process.paged_in};
  const Duration cpu = total.cpu - std::min(member.total.cpu, total.cpu);
  member.unjudged.cpu += cpu;
  member.unjudged.bytes += gain(member.total.bytes, total.bytes);
  member.total = total;
  const bool has_reaped = process.stat.reaped_faults != member.seen.stat.reaped_faults;
  const std::chrono::nanoseconds main_cpu =
      process.main.cpu && !has_reaped ? *process.main.cpu - member.seen.main.cpu.value_or(0ms) : cpu;
  member.unjudged_main_cpu += main_cpu;
  member.deeds = {.main_ran = (!process.main.cpu || process.main.cpu != member.seen.main.cpu) &&
                              !std::exchange(member.was_paused, false),
                  .wrote = gain(member.seen.written, process.written)};
  if (member.deeds.main_ran) member.main_ran_at = snapshot.time;
  member.reaped_earlier = {member.seen.stat.reaped_faults, member.reaped_earlier[0]};
  if (snapshot.is_close) {
    measure_closely(member, process);
  } else {
    member.written_when_close.reset();
    process.open = std::move(member.seen.open);
    process.sockets = std::move(member.seen.sockets);
    process.listens = member.seen.listens;
  }
  member.seen = std::move(process);
  if (!std::exchange(member.is_disturbed, false) && !member.is_monitor()) return;
  member.unjudged = {};
  member.unjudged_main_cpu = {};
  member.deeds = {.wrote = member.deeds.wrote};
}

void take_look(Member& member, Duration elapsed) {
  const Usage used = std::exchange(member.unjudged, {});
  const bool worked = member.effort.spend(used, elapsed);
  const auto main_cpu = std::chrono::round<Duration>(std::exchange(member.unjudged_main_cpu, {}));
  member.deeds.main_worked =
      member.main_effort.spend({std::min(main_cpu, used.cpu + 10ms), used.bytes}, elapsed);
  member.rested = worked ? 0ms : member.rested + elapsed;
  member.busy = worked || (member.busy && member.rested < kShortestSpan);
  member.polls =
      member.busy && (worked ? !member.deeds.main_worked && member.seen.stat.threads > 1 : member.polls);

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
          .is_monitor = seen.identity.tool == Tool::monitor,
          .busy = member.busy,
          .polls = member.polls,
          .spins = member.polls && member.cpu_percent >= 50,
          .has_worked = member.total.cpu >= 500ms || seen.written >= size_t{1} << 20,
          .disk_wait = seen.stat.state == 'D',
          .suspended = seen.stat.is_stopped(),
          .unseen = programs::hides_its_work(seen.stat.name) ||
                    (!seen.readable && !programs::is_key_agent(seen.stat.name)),
          .engaged = (!seen.open.accelerators.empty() && !member.is_monitor()) || python.in_rendezvous,
          .main_ended = python.ended_with.has_value(),
          .python = role_of(member),
          .done = member.done,
          .in_mesh_call = python.mesh == PythonState::Mesh::entered,
          .rests_in_pool = python.rests_in_pool,
          .wait = seen.waits.main_thread,
          .cannot_wake = seen.waits.cannot_wake,
          .only_serves = seen.waits.only_serves || seen.identity.tool == Tool::server,
          .listens = seen.listens,
          .calls_out = any_of(seen.sockets, is_dialled)};
}

}  // namespace

bool Member::is_program() const {
  const std::string& name = seen.stat.name;
  return !seen.identity.is_shell && seen.identity.tool == Tool::none && !seen.identity.is_python_helper &&
         name != "sleep" && !programs::is_filter(name) && !programs::is_wrapper(name);
}

void Member::let_settle() {
  effort.let_settle();
  main_effort.let_settle();
}

Member* Tree::find(pid_t pid) { return find_in(members_, pid); }

const Member* Tree::find_recent(pid_t pid) const {
  const auto latest_first = std::views::reverse(departed_);
  return members_.contains(pid) ? &members_.at(pid) : find_by(latest_first, pid, &Member::pid);
}

Member& Tree::add(const ProcessStat& stat, Time now, Duration uptime) {
  const Member* known = find(stat.pid);
  if (known != nullptr && known->seen.stat.started != stat.started) retire(stat.pid);
  const auto [entry, is_new] = members_.try_emplace(stat.pid);
  Member& member = entry->second;
  const Member* parent = find(stat.parent);
  if (is_new) {
    // Whether a child starts just before its parent is let settle, or just after, is chance.
    if (parent != nullptr && parent->effort.is_settling()) member.let_settle();
    member.seen.stat = stat;
    member.measured = now - (uptime - stat.started);
    latest_start_ = std::max(latest_start_, stat.started);
  }
  if (parent != nullptr && parent->done == Done::yes) member.done = Done::yes;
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
    measure(add(process.stat, snapshot.time, snapshot.uptime), process, snapshot);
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
  find_bystanders();
}

void Tree::find_bystanders() {
  std::set<pid_t> background;
  bool has_foreground = false;
  for (const pid_t pid : order_) {
    const Member* member = find(pid);
    if (member == nullptr) continue;
    const Member* parent = find(member->seen.stat.parent);
    // As a tracker's service does, which has left the session of its Python.
    const bool is_daemon = parent != nullptr && parent->python && member->seen.stat.session == pid &&
                           !member->python && !member->seen.identity.is_shell;
    if (member->seen.identity.is_in_background || is_daemon ||
        background.contains(member->seen.stat.parent)) {
      background.insert(pid);
    } else {
      has_foreground = has_foreground || member->is_program();
    }
  }
  for (auto& [pid, member] : members_)
    member.is_beside = member.is_monitor() || (has_foreground && background.contains(pid));
}

Duration Tree::time_beside_program(const Member& member) const {
  // Start times are coarse, so a process that began as the program ended did not run beside it.
  constexpr Duration kCoarse = 100ms;
  const Duration started = member.seen.stat.started;
  const bool overlaps = started <= program_started_ || started + kCoarse < program_seen_;
  return overlaps ? std::max<Duration>(program_seen_ - std::max(started, program_started_), 1ms) : 0ms;
}

void Tree::note_command_exit(pid_t pid) {
  if (Member* command = find(pid); command != nullptr && command->is_program()) {
    program_started_ = command->seen.stat.started;
    program_seen_ = command->last_seen;
  }
  has_command_exited_ = true;
}

void Tree::retire(pid_t pid) {
  auto entry = members_.extract(pid);
  if (!entry) return;
  Member& member = entry.mapped();
  member.seen = {member.seen.stat, member.seen.identity};
  // A helper's own commands are none of the script's.
  const Member* parent = find(member.seen.stat.parent);
  const bool is_helpers = parent != nullptr && parent->seen.identity.is_in_background;
  if (!has_command_exited_ && member.is_program() && !is_helpers && member.last_seen >= program_seen_) {
    program_started_ = member.seen.stat.started;
    program_seen_ = member.last_seen;
  }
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
  // A loop that runs `ps` or `nvidia-smi` cannot end a program's wait for a lock.
  const bool is_program_asleep = all_of(members_, [](const auto& entry) {
    const Member& each = entry.second;
    return each.is_beside || !each.is_program() || (each.python && !each.python->top_level) ||
           (each.python && each.seen.waits.main_thread == Wait::lock);
  });
  for (auto& [pid, member] : members_) {
    if (is_program_asleep && member.is_beside &&
        (member.seen.identity.is_shell || member.seen.stat.name == "sleep"))
      member.unjudged = {};
    // `tee` reads each byte once, and writes it twice.
    member.unjudged.bytes -= std::min(member.unjudged.bytes, 3 * repeated_bytes);
    take_look(member, std::max<Duration>(now - member.measured, 0ms));
    member.measured = std::max(member.measured, now);
  }
}

void Tree::restart_measuring(Time now) {
  for (auto& [pid, member] : members_) {
    member.unjudged = {};
    member.deeds = {};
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
    views.back().is_helper = has_command_exited_ && time_beside_program(member) > 0ms;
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
