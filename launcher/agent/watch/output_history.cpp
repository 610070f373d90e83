#include "launcher/agent/watch/output_history.h"

namespace tpurun::agent {

void OutputHistory::inherit(const WrittenFile& file) {
  entries_[file.name] = {fingerprint(file), -kNever, -kNever, -kNever, {}, file.condition, file.size};
}

bool OutputHistory::are_all_closed(const WrittenFiles& files) const {
  return all_of(files, [&](const WrittenFile& file) {
    const auto found = entries_.find(file.name);
    return found != entries_.end() && found->second.fingerprint == fingerprint(file) &&
           found->second.closed_before;
  });
}

void OutputHistory::update(const WrittenFiles& files, const Writers& writers, Time began, Time ended) {
  std::unordered_map<std::string, Entry> entries;
  for (const WrittenFile& file : files) {
    const auto known = entries_.find(file.name);
    const bool is_same = known != entries_.end() && known->second.fingerprint == fingerprint(file);
    const bool was_open = known != entries_.end() && !known->second.closed_before;
    Entry entry =
        is_same || was_open ? known->second : Entry{.opened_after = last_look_, .closed_after = last_look_};
    entry.fingerprint = fingerprint(file);
    if (known != entries_.end() && !is_same) {
      const Entry& last = known->second;
      const bool has_gained =
          probes.has_gained_lines && file.size > last.size && probes.has_gained_lines(file, last.size);
      entry.growths = has_gained ? last.growths + 1 : 0;
      entry.is_appended = last.is_appended && file.size >= last.size;
    }
    entry.size = file.size;
    const auto open = writers.of_path.find(file.path);
    if (!entry.closed_before && open != writers.of_path.end()) {
      entry.closed_after = began;
      if (std::exchange(entry.writers, open->second) != open->second && probes.is_appending)
        entry.is_appended = probes.is_appending(open->second.front(), file.path);
    } else if (!entry.closed_before) {
      // A link is made in one step.
      entry.closed_before = file.target.empty() ? ended : -kNever;
      // One that lives on has closed the file of its own accord.
      if (any_of(entry.writers, [&](pid_t pid) { return writers.living.contains(pid); }))
        entry.writers.clear();
    }
    entries[file.name] = std::move(entry);
  }
  entries_ = std::move(entries);
  last_look_ = began;
}

bool OutputHistory::is_log(const WrittenFile& file) const {
  const auto found = entries_.find(file.name);
  return found != entries_.end() && (found->second.is_appended || found->second.growths >= 2);
}

Condition OutputHistory::condition_of(const WrittenFile& file, const std::vector<Kill>& kills) const {
  const Entry& entry = entries_.at(file.name);
  if (is_log(file)) return Condition::whole;
  if (!entry.closed_before) return Condition::unfinished;
  Condition condition = entry.inherited;
  for (const Kill& kill : kills) {
    if (kill.path == file.path &&
        (kill.version ? kill.names_version(file.size, file.modified) : entry.opened_after <= kill.before))
      return Condition::unfinished;
    if (!kill.path.empty()) continue;
    const bool was_its_writer = has(entry.writers, kill.pid);
    if (was_its_writer && kill.is_program && entry.writers.size() == 1) return Condition::unfinished;
    const bool coincides = entry.closed_after <= kill.before && kill.after <= *entry.closed_before;
    if (was_its_writer || coincides) condition = std::max(condition, Condition::doubtful);
  }
  return condition;
}

}  // namespace tpurun::agent
