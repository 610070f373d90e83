#include "launcher/supervisor/checkpoints/judging.h"

#include <span>

namespace tpurun::supervision {
namespace {

using Version = std::tuple<std::string_view, int64_t, int64_t>;
Version version_of(const SavedFile& file) { return {file.name, file.size, file.modified}; }

/// Where each host has its own file of one name, only that host replaces it.
void drop_touched(SavedFiles& files, const std::map<std::string_view, std::set<int>>& touched) {
  std::map<std::string, int> versions;
  for (const SavedFile& file : files) versions[file.name] += file.generation > 0 ? 1 : 0;
  std::erase_if(files, [&](const SavedFile& file) {
    const auto by = touched.find(file.name);
    return by != touched.end() && (versions[file.name] < 2 || by->second.contains(file.seat));
  });
}

/// A folder is as new as its newest copy.
void add_folders(SavedFiles& folders, const SavedFiles& added) {
  std::map<std::string, SavedFile> by_name;
  for (const SavedFiles* list : {&std::as_const(folders), &added}) {
    for (const SavedFile& folder : *list) {
      SavedFile& known = by_name.try_emplace(folder.name, folder).first->second;
      known.modified = std::max(known.modified, folder.modified);
    }
  }
  folders.clear();
  for (auto& entry : by_name) folders.push_back(std::move(entry.second));
}

/// Whether one of the name's folders is in the set.
bool is_under(std::string name, const std::set<std::string>& folders) {
  for (; !folders.contains(name); name = folder_of(name)) {
    if (name.empty()) return false;
  }
  return true;
}

void drop_empty_folders(Checkpoint& state, const std::set<std::string>& removed) {
  const std::set<std::string> used = used_folders(state);
  std::erase_if(state.folders, [&](const SavedFile& folder) {
    return !used.contains(folder.name) && is_under(folder.name, removed);
  });
}

}  // namespace

std::set<std::string> used_folders(const Checkpoint& state) {
  std::set<std::string> used;
  for (const SavedFile& file : state.files) {
    for (std::string name = folder_of(file.name); used.insert(name).second;) name = folder_of(name);
  }
  return used;
}

Strings rotated_folders(const std::vector<FolderView>& views) {
  Strings rotated;
  for (const FolderView& view : views.size() > 1 ? std::span(views) : std::span<const FolderView>()) {
    std::set<std::string> slots;
    for (const SavedFile& folder : view.changes.folders) slots.insert(slot_of(folder.name));
    for (const std::string& name : view.changes.removed_folders) {
      if (const std::string slot = slot_of(name); slot != name && slots.contains(slot))
        rotated.push_back(name);
    }
  }
  return rotated;
}

Checkpoint merge_views(Checkpoint state, const std::vector<FolderView>& views) {
  std::set<int> seats;
  std::map<std::string_view, std::set<int>> touched;
  std::set<std::string> removed_folders;
  SavedFiles folders;
  for (const FolderView& view : views) {
    seats.insert(view.seat);
    for (const std::string& name : view.changes.removed) touched[name].insert(view.seat);
    for (const SavedFile& file : view.changes.written) touched[file.name].insert(view.seat);
    removed_folders.insert(view.changes.removed_folders.begin(), view.changes.removed_folders.end());
    append(folders, view.changes.folders);
  }
  drop_touched(state.files, touched);
  const auto is_restated = [&](const auto& each) { return seats.contains(each.seat); };
  std::erase_if(state.files, [&](const SavedFile& file) {
    return file.generation == state.id.generation && is_restated(file);
  });
  std::erase_if(state.writes, is_restated);
  std::erase_if(state.calls, is_restated);
  for (const FolderView& view : views) {
    for (const SavedFile& file : view.changes.written) state.files.emplace_back(file).seat = view.seat;
    for (const Writes& writes : view.writes) state.writes.emplace_back(writes).seat = view.seat;
    for (const SaveCalls& calls : view.calls) state.calls.emplace_back(calls).seat = view.seat;
  }
  const Strings rotated_list = rotated_folders(views);
  const std::set<std::string> rotated(rotated_list.begin(), rotated_list.end());
  std::erase_if(state.files, [&](const SavedFile& file) {
    return !rotated.empty() && is_under(folder_of(file.name), rotated);
  });
  std::ranges::sort(state.files, {}, [](const SavedFile& file) { return std::tie(file.name, file.seat); });
  add_folders(state.folders, folders);
  drop_empty_folders(state, removed_folders);
  return state;
}

SavedFiles changed_since(const Checkpoint& before, const Checkpoint& now) {
  std::set<Version> known;
  for (const SavedFile& file : before.files) known.insert(version_of(file));
  SavedFiles changed;
  std::ranges::copy_if(now.files, std::back_inserter(changed),
                       [&](const SavedFile& file) { return !known.contains(version_of(file)); });
  return changed;
}

void recall_hashes(SavedFiles& files, const std::vector<Checkpoint>& known) {
  std::map<std::pair<Version, int>, uint64_t> hashes;
  for (const Checkpoint& each : known) {
    for (const SavedFile& file : each.files) {
      if (file.hash && !file.is_log) hashes.try_emplace({version_of(file), file.seat}, *file.hash);
    }
  }
  for (SavedFile& file : files) {
    const auto hash = hashes.find({version_of(file), file.seat});
    if (!file.hash && !file.is_log && hash != hashes.end()) file.hash = hash->second;
  }
}

void adopt_hashes(SavedFiles& files, const SavedFiles& read) {
  std::map<std::pair<int, std::string_view>, std::optional<uint64_t>> hashes;
  for (const SavedFile& file : read) {
    if (file.hash) hashes[{file.seat, file.name}] = file.hash;
  }
  for (SavedFile& file : files) {
    if (const auto hash = hashes.find({file.seat, file.name}); hash != hashes.end()) file.hash = hash->second;
  }
}

void apply_edits(Checkpoint& checkpoint, const Edits& edits) {
  std::map<std::string_view, std::set<int>> touched;
  std::set<std::string> removed_folders;
  for (const auto& [seat, changes] : edits) {
    for (const std::string& name : changes.removed) touched[name].insert(seat);
    for (const SavedFile& file : changes.written) touched[file.name].insert(seat);
    removed_folders.insert(changes.removed_folders.begin(), changes.removed_folders.end());
  }
  drop_touched(checkpoint.files, touched);
  std::erase_if(checkpoint.files,
                [&](const SavedFile& file) { return is_under(folder_of(file.name), removed_folders); });
  drop_empty_folders(checkpoint, removed_folders);
  for (const auto& [seat, changes] : edits) {
    for (const SavedFile& file : changes.written) checkpoint.files.emplace_back(file).seat = seat;
    add_folders(checkpoint.folders, changes.folders);
  }
}

}  // namespace tpurun::supervision
