#include "launcher/supervisor/checkpoints/merging.h"

#include <map>
#include <set>

namespace tpurun::supervision {
namespace {

/// Equal files that were there before the first run are one file, which any host may then replace.
void drop_equal_files(SavedFiles& files) {
  std::set<std::tuple<std::string, std::optional<uint64_t>, std::string>> seen;
  std::erase_if(
      files, [&](const SavedFile& file) { return !seen.emplace(file.name, file.hash, file.target).second; });
}

Checkpoint with_edits(Checkpoint newest, const std::vector<std::pair<int, const Holdings*>>& hosts) {
  std::vector<SeatChanges> edits;
  bool is_edited = false;
  for (const auto& [seat, holdings] : hosts) {
    if (holdings->edited_since != newest.id) continue;
    const FolderChanges& changes = holdings->edits;
    edits.push_back({seat, &changes});
    std::erase_if(newest.files,
                  [&](const SavedFile& file) { return is_in_any(file, changes.removed_folders); });
    if (std::ranges::count(changes.removed_folders, "") > 0) newest.has_folder = false;
    is_edited =
        is_edited || !changes.written.empty() || !changes.removed.empty() || !changes.removed_folders.empty();
  }
  if (newest.id == CheckpointId{})
    newest.has_folder = std::ranges::any_of(hosts, [](const auto& host) { return host.second->has_folder; });
  if (!is_edited) return newest;
  const bool was_empty = newest.files.empty();
  newest.files = merge_changes(newest.files, edits);
  if (was_empty) drop_equal_files(newest.files);
  if (newest.files.empty()) newest.shape.clear();
  newest.saved_at = hosts.front().second->clock;
  return newest;
}

}  // namespace

bool is_in_any(const SavedFile& file, const Strings& folders) {
  return std::ranges::any_of(folders,
                             [&](const std::string& folder) { return file.name.starts_with(folder); });
}

SavedFiles merge_changes(const SavedFiles& base, const std::vector<SeatChanges>& hosts) {
  SavedFiles files;
  std::map<std::string_view, std::set<int>> touched;  // By whom.
  for (const auto& [seat, changes] : hosts) {
    for (const std::string& name : changes->removed) touched[name].insert(seat);
    for (const SavedFile& file : changes->written) {
      touched[file.name].insert(seat);
      files.emplace_back(file).seat = seat;
    }
  }
  std::map<std::string_view, int> versions;
  for (const SavedFile& file : base) ++versions[file.name];
  for (const SavedFile& file : base) {
    // Where each host has its own file of one name, only that host replaces it.
    const auto by = touched.find(file.name);
    if (by == touched.end() || (versions[file.name] > 1 && !by->second.contains(file.seat)))
      files.push_back(file);
  }
  return files;
}

std::vector<Checkpoint> find_candidates(const std::vector<std::pair<int, const Holdings*>>& hosts,
                                        const std::vector<const Holdings*>& spares) {
  std::vector<const Holdings*> all = spares;
  for (const auto& host : hosts) all.push_back(host.second);
  std::map<CheckpointId, const Checkpoint*, std::greater<>> known;
  for (const Holdings* holdings : all) {
    for (const Checkpoint& each : holdings->checkpoints) known.emplace(each.id, &each);
  }
  const Checkpoint newest = known.empty() ? Checkpoint{} : *known.begin()->second;
  std::vector candidates{with_edits(newest, hosts)};
  const auto older =
      std::ranges::find_if(known, [&](const auto& each) { return each.second->saved_at != newest.saved_at; });
  if (older != known.end() && candidates[0].saved_at == newest.saved_at) candidates.push_back(*older->second);
  for (Checkpoint& each : candidates) each.id.generation = newest.id.generation + 1;
  return candidates;
}

}  // namespace tpurun::supervision
