#include "launcher/protocol/checkpoint.h"

#include <array>
#include <cctype>
#include <map>

namespace tpurun {
namespace {

/// Whether the number between `before` and `after` tells apart the files of one save, as a rank's does.
bool numbers_a_part(std::string_view before, std::string_view after) {
  // The last ones are Trainer's rng_state_3.pth and Accelerate's random_states_3.pkl.
  constexpr std::array kWords{"rank",    "shard", "part",  "node",   "host",      "worker",       "proc",
                              "process", "-of",   "layer", "expert", "rng_state", "random_states"};
  if (after.starts_with("-of-") || (after.ends_with(".distcp") && !contains(after, "/"))) return true;
  const std::string word = lower(before.substr(0, before.find_last_not_of("-_.=") + 1));
  return any_of(kWords, [&](const char* known) { return word.ends_with(known); });
}

/// As a hash or a random name has them.
bool has_scattered_digits(std::string_view word) {
  int runs = 0;
  for (size_t i = 0; i < word.size(); ++i)
    runs += is_digit(word[i]) && (i == 0 || !is_digit(word[i - 1])) ? 1 : 0;
  return word.size() >= 6 && runs >= 2 && !contains(word, "rank");
}

}  // namespace

std::string slot_of(std::string_view name) {
  const auto end_of = [&](size_t from, int (*is_kind)(int)) {
    while (from < name.size() && is_kind(static_cast<unsigned char>(name[from])) != 0) ++from;
    return from;
  };
  std::string slot;
  for (size_t i = 0, word_end = 0; i < name.size();) {
    const bool begins_word = i >= word_end;
    if (begins_word) word_end = end_of(i, isalnum);
    const bool is_random = begins_word && has_scattered_digits(name.substr(i, word_end - i));
    const size_t end = is_random ? word_end : end_of(i, isdigit);
    if (end == i) {
      slot += name[i++];
      continue;
    }
    slot += !is_random && numbers_a_part(name.substr(0, i), name.substr(end)) ? name.substr(i, end - i) : "#";
    i = end;
  }
  return slot;
}

std::string folder_of(const std::string& name) {
  return name.size() < 2 ? "" : name.substr(0, name.rfind('/', name.size() - 2) + 1);
}

bool is_in_any(const std::string& name, const Strings& folders) {
  return any_of(folders, [&](const std::string& folder) { return name.starts_with(folder); });
}

const char* basis_name(Basis basis) {
  constexpr std::array kNames{"torn", "doubtful", "rest", "next-save", "library", "marker", "success"};
  return kNames.at(std::min(static_cast<size_t>(basis), kNames.size() - 1));
}

FolderView joined_view(const std::vector<const FolderView*>& sharers) {
  FolderView joined = *sharers.at(0);
  std::map<std::string, Writes> writes;
  std::map<std::string_view, SavedFile*> files;
  for (SavedFile& file : joined.changes.written) files[file.name] = &file;
  joined.calls.clear();
  for (const FolderView* view : sharers) {
    for (const Writes& each : view->writes) {
      Writes& most = writes.try_emplace(each.slot, each).first->second;
      const bool is_by_library = most.is_by_library || each.is_by_library;
      if (each.count > most.count) most = each;
      most.is_open = most.is_open || each.is_open;
      most.is_by_library = is_by_library;
    }
    for (const SavedFile& own : view->changes.written) {
      const auto file = files.find(own.name);
      if (file == files.end()) continue;
      file->second->is_log = file->second->is_log || own.is_log;
      // A host that was lost with the file open has not seen it closed.
      if (own.is_same_version(*file->second) || (joined.is_last && !view->is_last))
        file->second->condition = std::max(file->second->condition, own.condition);
    }
    append(joined.calls, view->calls);
  }
  for (SavedFile& file : joined.changes.written) {
    if (file.is_log) file.condition = Condition::whole;
    if (file.is_log) writes.erase(slot_of(file.name));
  }
  joined.writes = values_of(writes);
  return joined;
}

SavedFiles files_for(const Checkpoint& checkpoint, int seat) {
  std::map<std::string_view, const SavedFile*> chosen;
  for (const SavedFile& file : checkpoint.files) {
    const SavedFile*& best = chosen[file.name];
    if (best == nullptr || file.seat == seat || (best->seat != seat && file.seat < best->seat)) best = &file;
  }
  return mapped(chosen, [](const auto& entry) { return *entry.second; });
}

}  // namespace tpurun
