#include "launcher/agent/watch/output_tally.h"

#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

constexpr int64_t kMostRead = 16384;
constexpr size_t kMostUnread = 64;

bool is_on_main_line(const Member& member) {
  return !member.is_beside && !programs::is_filter(member.seen.stat.name);
}

/// Threads wake each other with 1 byte through a pipe, or with 8 through an eventfd.
uint64_t bytes_of_main(const Member& member) {
  const Deeds& deeds = member.deeds;
  const uint64_t waking = deeds.main_write_calls * (member.seen.open.has_eventfd ? 8 : 1);
  return deeds.main_wrote == waking ? 0 : deeds.main_wrote;
}

/// What they have written to the task's own output.
uint64_t bytes_of_monitors(Tree& tree) {
  uint64_t bytes = 0;
  for (const auto& [pid, member] : tree.members())
    bytes += member.is_monitor() && member.seen.open.writing.empty() ? member.deeds.wrote : 0;
  return bytes;
}

}  // namespace

std::optional<std::string> read_growth(const Growth& growth) {
  struct stat status{};
  // Reading a pipe or a device would take something from the job.
  if (stat(growth.path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const Fd file = open_to_read(growth.path);
  const int64_t from = std::max(growth.from, growth.to - kMostRead);
  std::string text = read_at(file.get(), static_cast<uint64_t>(from), static_cast<size_t>(growth.to - from));
  if (text.empty() || text.find('\0') != std::string::npos) return std::nullopt;
  return text;
}

OutputTally::Writers OutputTally::Writers::operator|(const Writers& other) const {
  return {main || other.main, newcomer || other.newcomer, bystander || other.bystander,
          monitor || other.monitor};
}

OutputTally::Writers OutputTally::find_writers(Tree& tree, bool is_program_at_work) {
  Writers writers;
  for (auto& [pid, member] : tree.members()) {
    if (member.deeds.wrote == 0 || programs::is_filter(member.seen.stat.name)) continue;
    if (member.is_monitor()) {
      writers.monitor = true;
      continue;
    }
    const uint64_t aside = member.is_beside ? member.deeds.wrote : member.deeds.others_wrote;
    writers.main = writers.main || member.deeds.wrote > aside;
    if (aside == 0) continue;
    if (is_program_at_work && !member.writes_aside_by_habit()) ++member.looks_writing_aside;
    (member.writes_aside_by_habit() ? writers.bystander : writers.newcomer) = true;
  }
  return writers;
}

/// Returns by how much they have grown.
uint64_t OutputTally::follow_files(Tree& tree) {
  std::map<std::string, int64_t> offsets;
  uint64_t grown = 0;
  for (const auto& [pid, member] : tree.members()) {
    if (member.is_monitor() || programs::is_filter(member.seen.stat.name)) continue;
    for (const auto& [path, offset] : member.seen.write_offsets) {
      const bool is_console = has(member.seen.open.consoles, path);
      if ((!is_console && member.is_beside) || !offsets.emplace(path, offset).second) continue;
      const auto earlier = offsets_.find(path);
      const auto fd = member.seen.open.writing_fds.find(path);
      if (earlier == offsets_.end() || offset <= earlier->second ||
          fd == member.seen.open.writing_fds.end() || (!is_console && member.deeds.main_wrote == 0) ||
          growth_.size() >= kMostUnread)
        continue;
      growth_.push_back({proc_path(pid, "fd/" + fd->second), earlier->second, offset});
      grown += static_cast<uint64_t>(offset - earlier->second);
    }
  }
  offsets_ = std::move(offsets);
  return grown;
}

/// The lines of a write may be read just before or after the look that counts it.
bool OutputTally::has_written_unseen(Tree& tree, uint64_t seen_bytes) {
  uint64_t written = 0;
  for (const auto& [pid, member] : tree.members()) {
    if (programs::is_filter(member.seen.stat.name)) continue;
    const bool only_wakes = member.seen.open.has_eventfd;
    // Who writes to a file of its own has no share in the lines.
    const bool has_own_file = member.is_beside && !member.seen.open.writing_fds.empty();
    const uint64_t others = member.is_beside ? member.deeds.wrote : member.deeds.others_wrote;
    if (!only_wakes && !has_own_file) seen_bytes -= std::min(seen_bytes, others);
    if (!member.is_beside) written += bytes_of_main(member);
  }
  const uint64_t seen = seen_bytes + seen_early_;
  const uint64_t surplus = seen - std::min(seen, written);
  const bool has_unseen = unseen_ > surplus;
  // A credit that went on from look to look would cover up a small file.
  seen_early_ = seen_early_ > 0 ? 0 : surplus - std::min(surplus, unseen_);
  unseen_ = written - std::min(written, seen);
  return has_unseen;
}

bool OutputTally::has_used_network(const Member& member) const {
  if (member.python && (member.python->in_rendezvous || member.python->mesh == PythonState::Mesh::entered))
    return false;
  return any_of(member.deeds.sent_by_port,
                [this](const auto& entry) { return !has(meeting_ports_, entry.first); });
}

OutputTally::News OutputTally::review(Tree& tree, const Printed& printed, Time now) {
  bool is_program_at_work = false;
  bool has_sent = false;
  bool has_thread_written = false;
  for (auto& [pid, member] : tree.members()) {
    if (!is_on_main_line(member)) continue;
    const Deeds& deeds = member.deeds;
    const bool has_moved_data = has_used_network(member);
    is_program_at_work =
        is_program_at_work || (member.is_program() && (deeds.main_worked || deeds.main_wrote > 0));
    has_sent = has_sent || (has_moved_data && deeds.main_ran);
    if (deeds.others_wrote > 0 || has_moved_data) member.others_wrote_at = now;
    // A thread that both prints and writes elsewhere does more than a monitor.
    const bool writes_elsewhere = deeds.others_wrote > printed.bytes && !member.seen.open.has_eventfd &&
                                  member.seen.open.consoles.empty();
    has_thread_written =
        has_thread_written ||
        (writes_elsewhere && (!member.writes_aside_by_habit() || printed.news >= Repeats::News::figures));
  }
  const Writers latest = find_writers(tree, is_program_at_work);
  const Writers writers = latest | earlier_[0] | earlier_[1];
  earlier_ = {latest, earlier_[0]};
  const bool has_unseen = has_written_unseen(tree, printed.bytes + follow_files(tree));
  const bool has_grown = std::exchange(has_unreadable_growth_, false) && (writers.main || writers.newcomer);
  if (has_unseen || has_sent || has_grown || has_thread_written) return News::own;

  if (printed.news < Repeats::News::figures) return News::none;
  const bool is_all_monitors =
      printed.bytes > 0 && printed.bytes <= bytes_of_monitors(tree) && !printed.has_other_source;
  if (!is_all_monitors && (writers.main || writers.newcomer)) return News::own;
  if (writers.bystander) return printed.news == Repeats::News::figures ? News::chatter : News::own;
  // A monitor may be all that the job is.
  const auto is_the_job = [](const auto& each) {
    return each.second.is_monitor() && !each.second.seen.identity.is_in_background;
  };
  const auto is_program = [](const auto& each) { return each.second.is_program(); };
  const bool is_bystander = none_of(tree.members(), is_the_job) || any_of(tree.members(), is_program);
  return writers.monitor && (is_bystander || tree.has_command_exited()) ? News::none : News::own;
}

}  // namespace tpurun::agent
