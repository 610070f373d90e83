#include "launcher/supervisor/checkpoints/judging.h"

#include <map>
#include <set>

namespace tpurun::supervision {
namespace {

struct Contents {
  std::string name;
  std::map<std::string, int> slots;  ///< Within the folder, and only of whole files.
  std::set<std::string> begun;       ///< The same of all files.
  int64_t first_written = INT64_MAX;
};

bool has_digit(const std::string& text) { return text.find_first_of("0123456789") != std::string::npos; }
std::string own_name(const std::string& folder) { return folder.substr(folder_of(folder).size()); }

/// As `step-40/` is, and a random name is not.
bool ends_in_its_only_number(const std::string& folder) {
  const std::string slot = slot_of(own_name(folder));
  return slot.ends_with("#/") && std::ranges::count(slot, '#') == 1 && slot.size() > 2;
}

/// Names that differ only in their numbers are alike. So may two random ones be, if the newer has nothing
/// that the older lacks.
bool is_like(const Contents& newer, const Contents& older, const Checkpoint& state) {
  if (slot_of(newer.name) == slot_of(older.name)) return true;
  const std::string parent = folder_of(newer.name);
  const bool is_part = slot_of(parent) != parent || has_digit(slot_of(own_name(newer.name)));
  const bool is_rewritten = any_of(state.writes, [&](const Writes& writes) {
    return writes.count > 1 && writes.slot.starts_with(newer.name);
  });
  const bool is_other_kind = ends_in_its_only_number(older.name) && !has_digit(own_name(newer.name));
  return !is_part && !is_rewritten && !is_other_kind && std::ranges::includes(older.begun, newer.begun);
}

/// Quick saves may share a date. Then the longer number is the later.
bool is_before(const Contents& a, const Contents& b) {
  return std::tuple(a.first_written, a.name.size(), a.name) <
         std::tuple(b.first_written, b.name.size(), b.name);
}

std::map<std::string, Contents> read_contents(const Checkpoint& state) {
  std::map<std::string, Contents> folders;
  for (const SavedFile& file : state.files) {
    for (std::string name = folder_of(file.name); !name.empty(); name = folder_of(name)) {
      Contents& contents = folders.try_emplace(name, Contents{name}).first->second;
      const std::string slot = slot_of(file.name.substr(name.size()));
      contents.first_written = std::min(contents.first_written, file.modified);
      contents.begun.insert(slot);
      // How many pieces an array takes may vary.
      int& count = contents.slots[slot];
      if (file.condition == Condition::whole) count = leaf_of(slot) == "#" ? 1 : count + 1;
    }
  }
  return folders;
}

std::string find_lacking(const Contents& newest, const std::vector<const Contents*>& before) {
  const auto count_in = [](const Contents& folder, const std::string& slot) {
    const auto found = folder.slots.find(slot);
    return found != folder.slots.end() ? found->second : 0;
  };
  for (const auto& entry : before.front()->slots) {
    const auto has_more = [&](const Contents* each) {
      return count_in(*each, entry.first) > count_in(newest, entry.first);
    };
    if (all_of(before, has_more)) return entry.first;
  }
  return {};
}

}  // namespace

std::vector<FolderComparison> compare_with_siblings(const Checkpoint& state, const SavedFiles& changed) {
  std::set<std::string> is_new;
  for (const SavedFile& folder : state.folders) {
    if (folder.generation == state.id.generation) is_new.insert(folder.name);
  }
  std::set<std::string> touched;
  for (const SavedFile& file : changed) {
    for (std::string name = folder_of(file.name); !name.empty(); name = folder_of(name)) {
      if (is_new.contains(name)) touched.insert(name);
    }
  }
  if (touched.empty()) return {};
  const std::map<std::string, Contents> folders = read_contents(state);
  std::map<std::string, std::vector<const Contents*>> by_parent;
  for (const auto& [name, contents] : folders) by_parent[folder_of(name)].push_back(&contents);
  std::vector<FolderComparison> comparisons;
  for (auto& [parent, siblings] : by_parent) {
    std::ranges::sort(siblings, [](const Contents* a, const Contents* b) { return is_before(*b, *a); });
    std::set<std::string> slots_seen;
    for (auto newest = siblings.begin(); newest != siblings.end(); ++newest) {
      if (!slots_seen.insert(slot_of((*newest)->name)).second || !touched.contains((*newest)->name)) continue;
      std::vector<const Contents*> before;
      for (auto older = newest + 1; older != siblings.end() && before.size() < 2; ++older) {
        if (is_like(**newest, **older, state)) before.push_back(*older);
      }
      if (!before.empty()) comparisons.push_back({(*newest)->name, find_lacking(**newest, before)});
    }
  }
  return comparisons;
}

}  // namespace tpurun::supervision
