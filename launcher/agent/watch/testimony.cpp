#include "launcher/agent/watch/testimony.h"

#include "launcher/agent/watch/scripts.h"

namespace tpurun::agent {

Member& admit(Tree& tree, pid_t pid) {
  const Duration uptime = time_since_boot();
  if (Member* known = tree.find(pid)) {
    known->last_seen = uptime;
    return *known;
  }
  // It has only just run, so these two reads do not block.
  const ProcessStat stat =
      read_process(pid).value_or(ProcessStat{.pid = pid, .name = "python", .started = uptime});
  return tree.admit(stat, read_identity(pid), monotonic_now(), uptime);
}

void Testimony::on_done(pid_t speaker) {
  if (!is_below(speaker, keeper_) || speakers_.contains(speaker)) return;
  std::vector<pid_t> line;
  for (pid_t pid = speaker; pid > 1 && pid != keeper_; pid = stat_of(pid).parent) line.push_back(pid);
  for (const pid_t pid : std::views::reverse(line)) admit(tree_, pid);
  tree_.mark_done(speaker);
  speaker_ended_.reset();
  // The keeper tells how its own children end.
  if (line.size() < 2) return;
  const Duration started = admit(tree_, speaker).seen.stat.started;
  speakers_[speaker] =
      may_trace(speaker) && tracer_.await_end(speaker, [this, speaker, started](Status status) {
        speakers_.erase(speaker);
        on_speaker_ended(started, status);
      });
}

void Testimony::on_python_ended(const Member& member, int code) {
  const auto speaker = speakers_.find(member.pid());
  if (speaker != speakers_.end() && !speaker->second)
    on_speaker_ended(member.seen.stat.started, {.code = code});
}

void Testimony::on_speaker_ended(Duration started, Status status) {
  const Duration now = time_since_boot();
  speaker_ended_ = now;
  report_(DoneEnded{task_, status, now - started});
}

Done Testimony::done_of(pid_t pid) const {
  const Member* member = tree_.find_recent(pid);
  return member != nullptr ? member->done : Done::no;
}

bool Testimony::has_other_work() const {
  return has_lost_python_ || tree_.latest_start() > speaker_ended_.value_or(kNever);
}

bool Testimony::has_latest_said_done() const {
  const auto is_done = [](const auto& entry) { return entry.second.done == Done::yes; };
  return any_of(tree_.members(), is_done) || (speaker_ended_ && !has_other_work());
}

bool Testimony::may_trace(pid_t pid) {
  const Identity identity = admit(tree_, pid).seen.identity;
  const auto [known, is_new] = is_traceable_.try_emplace(identity.kind, true);
  if (is_new && identity.is_shell) known->second = !may_exec(read_script(read_shell_call(pid)));
  return known->second;
}

/// Lately. If none has, a process that has gone was not the job's.
bool Testimony::has_waited_for_a_child() const {
  return any_of(tree_.members(), [](const auto& entry) {
    const std::optional<ProcessStat> now = read_process(entry.first);
    return !now || now->dead() || now->reaped_faults != entry.second.reaped_earlier[1];
  });
}

void Testimony::watch_sigterm(pid_t pid) {
  if (may_trace(pid)) tracer_.await_sigterm(pid, [this, pid](pid_t sender) { on_sigterm(pid, sender); });
}

bool Testimony::is_from_outside(const Member& recipient, pid_t sender) const {
  // The kernel hides a sender in another pid namespace, such as the engine around a container.
  if (sender == 0) return true;
  if (is_below(sender, getpid()) || tree_.find_recent(sender) != nullptr) return false;
  if (read_process(sender) || !has_waited_for_a_child()) return true;
  // The sender has gone already, as `pkill` does. A script stops its own helpers so, but not its main
  // program.
  const bool is_helper = recipient.python && !recipient.python->top_level;
  return !is_helper && !is_in_background(recipient.pid());
}

void Testimony::on_sigterm(pid_t recipient, pid_t sender) {
  Member& member = admit(tree_, recipient);
  member.has_had_sigterm = true;
  if (member.done != Done::yes && is_from_outside(member, sender))
    report_(Milestone{task_, Milestone::Kind::terminated});
}

}  // namespace tpurun::agent
