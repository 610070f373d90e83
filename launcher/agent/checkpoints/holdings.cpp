#include "launcher/agent/checkpoints/folder.h"

#include <filesystem>
#include <set>

#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

using checkpoint::FolderRecord;
using Stage = FolderRecord::Stage;

/// The job outlives its agent's last heartbeat by no more than this.
constexpr int64_t kAfterHeartbeat = 1'000'000'000;

struct Dated {
  FolderRecord record;
  int64_t alive_at = 0;
};

/// Those of the latest attempt, the last one alive first.
std::vector<Dated> read_records(const CheckpointFolder& folder) {
  std::vector<Dated> records;
  for (const std::string& name : list_directory(folder.records_folder())) {
    const std::string path = folder.records_folder() + "/" + name;
    if (auto record = checkpoint::decode_record(file_text(path)))
      records.push_back({*std::move(record), date_of(path)});
  }
  std::ranges::sort(records, std::greater(), [](const Dated& each) {
    return std::tuple(each.record.view.generation, each.alive_at, each.record.stage);
  });
  const int64_t generation = records.empty() ? 0 : records[0].record.view.generation;
  std::erase_if(records, [&](const Dated& each) { return each.record.view.generation != generation; });
  return records;
}

/// When the name was last written, made or removed. No program can set that date.
int64_t touched_at(std::filesystem::path path) {
  struct stat status{};
  while (lstat(path.c_str(), &status) != 0 && path.has_relative_path()) path = path.parent_path();
  return (status.st_ctim.tv_sec * 1'000'000'000) + status.st_ctim.tv_nsec;
}

/// After a power cut a file may have its size and not its content, unless it has been copied.
void doubt_unlisted(FolderView& view, const std::vector<Checkpoint>& lists) {
  std::set<std::pair<std::string_view, int64_t>> listed;
  for (const Checkpoint& list : lists) {
    for (const SavedFile& file : list.files) {
      if (file.hash) listed.emplace(file.name, file.modified);
    }
  }
  const int64_t newest = view.changes.written.empty()
                             ? 0
                             : std::ranges::max(view.changes.written, {}, &SavedFile::modified).modified;
  constexpr int64_t kWriteBack = 60'000'000'000;
  for (SavedFile& file : view.changes.written) {
    if (!file.is_log && file.modified > newest - kWriteBack && !listed.contains({file.name, file.modified}))
      file.condition = std::max(file.condition, Condition::doubtful);
  }
}

/// Nobody has seen this file closed, or counted it. A note needs no count, and neither does a file in a new
/// folder, which is compared with the others.
bool looks_whole(const SavedFile& file, const SavedFile* earlier, const FolderView& view) {
  constexpr int64_t kOneLine = 32;
  if (earlier != nullptr) return file.size >= earlier->size && file.size <= kOneLine;
  return find_file(view.changes.folders, folder_of(file.name)) == nullptr &&
         any_of(view.writes, [&](const Writes& each) {
           return each.slot == slot_of(file.name) && each.size == file.size && each.count > 1;
         });
}

/// Gives each change since the record to the job, or to a person if it came after `job_ended`.
void share_out(const CheckpointFolder& folder, const FolderListing& now, const FolderRecord& record,
               int64_t job_ended, Inventory& inventory) {
  FolderView view = inventory.view.value_or(FolderView{});
  FolderChanges& edits = inventory.edits;
  FolderChanges late;
  const auto changes_with = [&](const std::string& name) -> FolderChanges& {
    return touched_at(folder.path_of(name)) > job_ended ? edits : late;
  };
  const SavedFiles seen = with_changes(record.placed, view.changes);
  const FolderChanges changes = changes_between(seen, now.files);
  for (const std::string& name : changes.removed) changes_with(name).removed.push_back(name);
  for (const SavedFile& file : changes.written) changes_with(file.name).written.push_back(file);
  for (SavedFile& file : late.written) {
    const SavedFile* earlier = find_file(seen, file.name);
    file.is_log = earlier != nullptr && earlier->is_log;
    file.condition = file.is_log || looks_whole(file, earlier, view) ? Condition::whole : Condition::doubtful;
    file.generation = view.generation;
  }
  SavedFiles folders;
  for (const SavedFile& each : view.changes.folders) {
    if (find_file(now.folders, each.name) != nullptr || &changes_with(each.name) == &edits)
      folders.push_back(each);
    if (find_file(now.folders, each.name) == nullptr)
      (&changes_with(each.name) == &edits ? edits : view.changes).removed_folders.push_back(each.name);
  }
  for (SavedFile each : now.folders) {
    if (find_file(view.changes.folders, each.name) != nullptr) continue;
    const bool is_edit = &changes_with(each.name) == &edits;
    each.generation = is_edit ? kByPerson : view.generation;
    (is_edit ? edits.folders : folders).push_back(std::move(each));
  }
  FolderChanges left = changes_between(record.placed, with_changes(seen, late));
  view.changes = {std::move(left.written), std::move(left.removed), std::move(view.changes.removed_folders),
                  std::move(folders)};
  if (inventory.view) inventory.view = std::move(view);
}

}  // namespace

std::optional<FolderRecord> latest_record(const CheckpointFolder& folder) {
  std::vector<Dated> records = read_records(folder);
  return records.empty() ? std::nullopt : std::optional(std::move(records[0].record));
}

bool is_in_use(const CheckpointFolder& folder) {
  return any_of(read_records(folder), [](const Dated& each) {
    return each.record.stage != Stage::left && each.alive_at + (3 * kAfterHeartbeat) > file_clock_now();
  });
}

Inventory take_inventory(const CheckpointFolder& folder, int64_t setup_began) {
  const checkpoint::Store store = folder.store();
  const FolderListing now = folder.list();
  Inventory inventory{{.store = store.identity()}, wall_clock_now(), store.checkpoints()};
  const std::vector<Checkpoint>& lists = inventory.checkpoints;
  std::vector<Dated> records = read_records(folder);
  if (records.empty() && !lists.empty()) {
    const std::string old = file_text(store.folder() + "/folder");
    if (auto record = checkpoint::migrate_record(old, lists[0], now.files)) {
      record->boot = folder.boot;
      record->view.changes.folders = now.folders;
      if (now.folders.empty()) record->view.changes.folders.emplace_back();
      records.push_back({*std::move(record)});
    }
  }
  // Without its list a record cannot be understood, so the folder is taken as it is.
  if (lists.empty() || (!records.empty() && lists[0].id.generation < records[0].record.view.generation))
    records.clear();
  const Dated last = records.empty() ? Dated{{Stage::left, folder.boot}} : records[0];
  if (last.record.stage == Stage::restoring) return inventory;
  // On a shared disk each host counts its own writes, and knows of its own kills.
  if (!records.empty())
    inventory.view = joined_view(mapped(records, [](const Dated& each) { return &each.record.view; }));

  const bool has_restarted = last.record.boot != folder.boot;
  const int64_t booted = file_clock_now() - std::chrono::nanoseconds(time_since_boot()).count();
  const int64_t job_ended = last.record.stage == Stage::left
                                ? INT64_MIN
                                : std::max(last.alive_at + kAfterHeartbeat, has_restarted ? booted : 0);
  share_out(folder, now, last.record, job_ended, inventory);
  if (has_restarted && inventory.view) doubt_unlisted(*inventory.view, lists);
  for (SavedFiles* edits : {&inventory.edits.written, &inventory.edits.folders}) {
    for (SavedFile& each : *edits)
      each.generation = touched_at(folder.path_of(each.name)) >= setup_began ? kBySetup : kByPerson;
  }
  const SavedFiles left = with_changes(last.record.placed, inventory.view.value_or(FolderView{}).changes);
  inventory.has_files = any_of(now.files, [&](const SavedFile& file) {
    const SavedFile* known = find_file(left, file.name);
    return known != nullptr && known->is_part_of_save();
  });
  return inventory;
}

}  // namespace tpurun::agent
