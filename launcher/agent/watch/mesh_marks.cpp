#include "launcher/agent/watch/mesh_marks.h"

#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

constexpr uint64_t kShortestLine = 40;
/// gRPC wakes its own threads with small writes.
constexpr uint64_t kWrittenAllowance = 512, kWrittenPerSecond = 256;
/// For this long after a process has started, its peers may still be starting.
constexpr Duration kStartUp = 3s;

/// The hook may know better than the line: that the rendezvous has returned, or that the process has no task.
bool may_wait(const Member& member) {
  return !member.python ||
         (member.python->mesh != PythonState::Mesh::returned && !member.python->rests_in_pool);
}

uint64_t written_below(pid_t root, Tree& tree) {
  uint64_t sum = 0;
  for (const auto& [pid, member] : tree.members()) sum += tree.descends(pid, root) ? member.seen.written : 0;
  return sum;
}

}  // namespace

void MeshMarks::on_lines(int count, bool others_follow, Tree& tree) {
  if (marks_.empty()) {
    lines_ = 0;
    worked_.clear();
  }
  std::vector<pid_t> writers;
  for (const auto& [pid, member] : tree.members()) {
    if (member.seen.written >= member.written_earlier[1] + kShortestLine &&
        !programs::is_filter(member.seen.stat.name) && !(member.python && member.python->rests_in_pool))
      writers.push_back(pid);
  }
  // A parent is credited with what its reaped children wrote.
  std::erase_if(writers, [&, all = writers](pid_t pid) {
    return any_of(all, [&](pid_t other) { return other != pid && tree.descends(other, pid); });
  });
  // Only now, since the line of a child whose rendezvous has returned must not pass to its parent.
  std::erase_if(writers, [&](pid_t pid) { return !may_wait(*tree.find(pid)); });
  if (others_follow && writers.size() == 1 && !tree.has_lost_peers(writers[0])) {
    marks_.erase(writers[0]);
    return;
  }
  lines_ += count;
  for (const pid_t pid : writers) {
    marks_[pid] = {monotonic_now(), written_below(pid, tree)};
    last_marked_ = tree.find(pid)->last_seen;
    std::erase(worked_, pid);
    for (auto& [other, member] : tree.members()) {
      if (!tree.descends(other, pid)) continue;
      member.unjudged = {};  // That was before the line.
      member.busy = false;
      member.let_settle();
    }
  }
}

void MeshMarks::on_other_output(size_t waiting_bytes, bool ordinary) {
  for (auto& [pid, mark] : marks_) {
    mark.excused += waiting_bytes;
    mark.ordinary_output = mark.ordinary_output || ordinary;
  }
}

void MeshMarks::excuse_writes(Tree& tree) {
  for (auto& [pid, mark] : marks_) mark = {monotonic_now(), written_below(pid, tree)};
}

void MeshMarks::review(Tree& tree, std::vector<ProcessView>& views) {
  for (auto& [pid, mark] : marks_) {
    const Member* member = tree.find(pid);
    if (member != nullptr && member->writes_aside_by_habit()) mark.excused += member->deeds.others_wrote;
  }
  std::erase_if(marks_, [&](const auto& entry) {
    const auto& [pid, mark] = entry;
    if (tree.find(pid) == nullptr || !may_wait(*tree.find(pid))) return true;
    const bool busy = any_of(views, [&, root = pid](const ProcessView& v) {
      return v.busy && (!v.polls || v.spins) && tree.descends(v.pid, root);
    });
    const auto seconds = static_cast<uint64_t>((monotonic_now() - mark.made) / 1s);
    const uint64_t allowed =
        mark.excused + (mark.ordinary_output ? 0 : kWrittenAllowance + (seconds * kWrittenPerSecond));
    const bool worked = busy || written_below(pid, tree) > mark.written + allowed;
    if (worked) worked_.push_back(pid);
    return worked;
  });
  for (ProcessView& view : views)
    view.idle_since_mesh_line = marks_.contains(view.pid) && !is_ambiguous(view, views, tree);
}

bool MeshMarks::is_ambiguous(const ProcessView& view, const std::vector<ProcessView>& views,
                             Tree& tree) const {
  // Among peers, each that counts as waiting needs a line of its own.
  const auto marked_peers = std::ranges::count_if(views, [&](const ProcessView& other) {
    return other.peer_group != 0 && other.peer_group == view.peer_group && marks_.contains(other.pid);
  });
  if (marked_peers > lines_) return true;
  // Without the hook, a peer that starts, meets the others and exits between two looks is never seen.
  // The peers cannot be counted then, so more lines than waiters may mean that everybody came.
  const bool came_early = last_marked_ - tree.find(view.pid)->seen.stat.started < kStartUp;
  if (came_early && view.peers_unaccounted > 0 && marked_peers < lines_) return true;
  if (view.peer_group != 0) return false;
  // A process on its own may be a bystander, with the one that printed the line at work beside it.
  const auto rivals = std::ranges::count_if(worked_, [&](pid_t pid) {
    const Member* rival = tree.find(pid);
    return rival != nullptr && (rival->python || !tree.find(view.pid)->python);
  });
  return rivals >= lines_;
}

}  // namespace tpurun::agent
