// From what the hosts say of their folders to a save that counts as whole.
#include <fmt/core.h>

#include "launcher/supervisor/checkpoints/keeper.h"
#include "launcher/supervisor/checkpoints/merging.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kGoodRest = 2s;
/// A job that still prints so long after its last write has gone on without the rest.
constexpr Duration kPlainlyOver = 30s;
constexpr Duration kWarnAfter = 10min;

Time last_change(const Job& job) {
  return std::ranges::max_element(job.hosts, {}, [](const HostState& host) { return host.folder.changed_at; })
      ->folder.changed_at;
}

/// Hosts that share a disk may see a change at different times.
bool do_sharers_agree(const Job& job) {
  std::map<std::string, const SavedFiles*> seen;
  for (int i = 0; i < job.host_count(); ++i) {
    const std::optional<FolderStill>& still = job.host(i).folder.still;
    if (!still) return false;
    const SavedFiles* first =
        seen.try_emplace(job.holdings(i).depot.disk, &still->changes.written).first->second;
    if (!std::ranges::equal(*first, still->changes.written, &SavedFile::is_same_version)) return false;
  }
  return true;
}

/// An exception in the middle of a write closes the file as if it were whole.
bool has_shrunk(const SavedFiles& written, const SavedFiles& earlier) {
  std::map<std::string, int64_t> sizes;
  for (const SavedFile& file : earlier) {
    int64_t& smallest = sizes.try_emplace(slot_of(file.name), file.size).first->second;
    smallest = std::min(smallest, file.size);
  }
  return std::ranges::any_of(written, [&](const SavedFile& file) {
    const auto before = sizes.find(slot_of(file.name));
    return before != sizes.end() && file.size * 3 < before->second * 2;
  });
}

}  // namespace

SavedFiles CheckpointKeeper::merged_files(Job& job) {
  std::vector<SeatChanges> changes;
  Strings removed_folders;
  for (const int host : disks_) {
    FolderFacts& folder = job.host(host).folder;
    if (folder.still) changes.push_back({seat_of(job, host), &folder.still->changes});
    std::ranges::move(std::exchange(folder.removed_folders, {}), std::back_inserter(removed_folders));
  }
  SavedFiles files = merge_changes(restored_, changes);
  // On a shared disk, removing an old save's folder would have removed the other hosts' files too.
  std::set<Version> deleted;
  for (const SavedFile& file : files) {
    const Version version = version_of(file);
    const std::string folder = file.name.substr(0, file.name.rfind('/') + 1);
    const bool is_old = judged_.contains(version) || slot_of(folder) != folder;
    if (deleted_.contains(version) || (is_old && is_in_any(file, removed_folders))) deleted.insert(version);
  }
  deleted_ = std::move(deleted);
  std::erase_if(files, [&](const SavedFile& file) { return deleted_.contains(version_of(file)); });
  return files;
}

SaveSigns CheckpointKeeper::signs_of(const Job& job) const {
  std::map<std::string, int> seats;  // By disk.
  std::map<std::pair<int, std::string>, int64_t> totals;
  for (int i = 0; i < job.host_count(); ++i) {
    const int seat = seats.try_emplace(job.holdings(i).depot.disk, seat_of(job, i)).first->second;
    const std::optional<FolderStill>& still = job.host(i).folder.still;
    if (!still) continue;
    for (const Writes& writes : still->writes)
      totals[{seat, writes.slot}] = std::max(totals[{seat, writes.slot}], writes.count);
  }
  SaveSigns signs{{}, shape_, job.plan.checkpoints.marker, 0, job.host_count()};
  for (const Placement& placement : job.layout.hosts) signs.ranks += placement.slots;
  for (const auto& [member, total] : totals) {
    const auto before = counted_.find(member);
    const int64_t count = total - (before != counted_.end() ? before->second : 0);
    if (count > 0) signs.writes.push_back({member.second, count, member.first});
  }
  return signs;
}

bool CheckpointKeeper::counts(const Job& job, Clerk& clerk, const SaveSigns& signs,
                              const SavedFiles& written) const {
  Condition worst = Condition::whole;
  std::set<std::string_view> names;
  for (const SavedFile& file : written) names.insert(file.name);
  // On a shared disk, only the writer's own host knows of its fate.
  for (const HostState& host : job.hosts) {
    if (!host.folder.still) return false;
    for (const SavedFile& file : host.folder.still->changes.written)
      worst = std::max(worst, names.contains(file.name) ? file.condition : Condition::whole);
  }
  if (worst == Condition::unfinished) return false;
  if (job.verdict && !job.verdict->cause()) return true;

  const Wholeness wholeness = judge_save(signs);
  const int64_t saves = count_saves(signs.writes);
  const bool is_suspect = worst == Condition::doubtful || (saves < 3 && has_shrunk(written, safe_.files));
  const Time changed = last_change(job);
  if (has_looked_last_) return wholeness >= Wholeness::likely && !is_suspect;
  if (wholeness == Wholeness::odd) {
    const auto talks = [](const TaskState& worker) {
      return worker.activity.printing || worker.activity.beating;
    };
    const auto rests = [](const TaskState& worker) { return worker.running() && worker.motionless.since; };
    return clerk.due(changed + kPlainlyOver) && std::ranges::any_of(job.workers(), talks) &&
           std::ranges::none_of(job.workers(), rests);
  }
  // A job that saves often never rests for long, and its pauses within a save are shorter still.
  const Duration short_rest = std::min((changed - judged_at_) / (4 * saves), kGoodRest);
  return wholeness != Wholeness::torn &&
         clerk.due(changed + (wholeness == Wholeness::certain && !is_suspect ? short_rest : kGoodRest));
}

void CheckpointKeeper::look_for_save(Job& job, Clerk& clerk) {
  if (std::exchange(job.has_folder_news, false)) {
    files_.clear();
    if (!unsafe_since_) unsafe_since_ = job.now;
    is_settled_ = !do_sharers_agree(job);
    if (!is_settled_) files_ = merged_files(job);
    if (!is_settled_) signs_ = signs_of(job);
    is_ready_ = false;
  }
  if (is_settled_) return;
  SavedFiles written;
  std::set<Version> versions;
  for (const SavedFile& file : files_) {
    versions.insert(version_of(file));
    if (!judged_.contains(version_of(file))) written.push_back(file);
  }
  if (written.empty() || signs_.writes.empty()) {
    // Only old saves have gone since, unless the job deletes before it saves.
    is_ready_ = whole_ && written.empty() && std::ranges::includes(versions, whole_->written);
    is_settled_ = true;
    if (!whole_) unsafe_since_.reset();
    return;
  }
  if (!counts(job, clerk, signs_, written)) return;
  for (const auto& [slot, count, seat] : signs_.writes) counted_[{seat, slot}] += count;
  whole_ = {shape_ = shape_after(signs_), {}, judged_at_ = last_change(job)};
  for (const SavedFile& file : written) whole_->written.insert(version_of(file));
  judged_ = std::move(versions);
  is_ready_ = is_settled_ = true;
}

void CheckpointKeeper::warn_if_unsafe(const Job& job, Clerk& clerk) const {
  if (!unsafe_since_ || !clerk.due(*unsafe_since_ + kWarnAfter) || !clerk.first_time("unsafe")) return;
  const auto busy = std::ranges::find_if(job.hosts, [](const HostState& host) { return !host.folder.still; });
  clerk.warn({.kind = Problem::checkpoint_unsafe,
              .message = fmt::format(
                  "{} has been changing for {}, and no save has been whole for long enough to be copied{}",
                  job.plan.checkpoints.path, format_duration(kWarnAfter),
                  busy == job.hosts.end() || busy->folder.changing.empty()
                      ? ""
                      : "; it began with " + busy->folder.changing),
              .hint = "list logs under `checkpoints.exclude`, and name the file that a save writes last in "
                      "`checkpoints.marker`"});
}

}  // namespace tpurun::supervision
