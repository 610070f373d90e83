#include "launcher/supervisor/checkpoints/choosing.h"

#include <set>

#include "launcher/supervisor/checkpoints/judging.h"
#include "launcher/supervisor/checkpoints/rhythm.h"

namespace tpurun::supervision {
namespace {

/// Going back over a mere doubt may cost the save that was begun and one more, or this much of the job's
/// time.
constexpr int64_t kMostSavesBack = 2, kLongestTimeBack = 2'000'000'000;

int64_t newest_date(const Checkpoint& state) {
  int64_t newest = 0;
  for (const SavedFile& file : state.files)
    newest = std::max(newest, file.is_part_of_save() ? file.modified : 0);
  return newest;
}

int64_t bytes_saved(const Checkpoint& state) {
  int64_t bytes = 0;
  for (const SavedFile& file : state.files) bytes += file.is_part_of_save() ? file.size : 0;
  return bytes;
}

/// A program takes even an empty `checkpoint-300` for its newest.
void drop_empty_saves(Checkpoint& state) {
  const std::set<std::string> used = used_folders(state);
  std::erase_if(state.folders, [&](const SavedFile& folder) {
    return folder.generation > 0 && !used.contains(folder.name) && slot_of(folder.name) != folder.name;
  });
}

class Chooser {
 public:
  Chooser(const Survivors& survivors, const Wish& wish) : survivors_(survivors), wish_(wish) {
    for (const auto& host : survivors.hosts) all_.push_back(host.second);
    append(all_, survivors.others);
    if (survivors.bucket != nullptr) all_.push_back(survivors.bucket);
    std::map<CheckpointId, const Checkpoint*, std::greater<>> by_id;
    for (const Inventory* inventory : all_) {
      for (const Checkpoint& each : inventory->checkpoints) {
        // A list is stored again as more becomes known of it.
        const Checkpoint*& best = by_id.try_emplace(each.id, &each).first->second;
        if (std::pair(each.basis, each.is_copied) > std::pair(best->basis, best->is_copied)) best = &each;
      }
    }
    for (const auto& entry : by_id) known_.push_back(*entry.second);
  }

  Choices choose() {
    choices_.last_generation = known_.empty() ? 0 : known_[0].id.generation;
    find_last_attempt();
    // The attempt may have ended before anybody saw it go on.
    for (Checkpoint& each : known_) {
      if (each.id == newest_.id && each.id.number > 0 && each.basis == Basis::doubtful &&
          has_begun_next(each, left_))
        each.basis = newest_.basis = Basis::next_save;
    }
    const auto is_own = [this](const Checkpoint& each) { return each.run_id == wish_.run_id; };
    if (wish_.is_fresh && none_of(known_, is_own)) return start_afresh();
    if (const Checkpoint* stored = bucket_newest();
        stored != nullptr && wish_.is_first_attempt && stored->lineage != newest_.lineage)
      choices_.rival = *stored;
    collect_trusted();
    rank_candidates();
    respect_edits();
    for (Checkpoint& each : choices_.candidates) drop_empty_saves(each);
    drop_empty_saves(choices_.as_left);
    return std::move(choices_);
  }

 private:
  const Checkpoint* bucket_newest() const {
    const Inventory* bucket = survivors_.bucket;
    const bool has_save =
        bucket != nullptr && !bucket->checkpoints.empty() && bucket->checkpoints[0].has_save();
    return has_save ? bucket->checkpoints.data() : nullptr;
  }

  /// An attempt that found no save and made none, on other hosts, does not outbid one that did.
  void find_last_attempt() {
    std::set<int64_t> tried;
    for (const Checkpoint& newest : known_) {
      if (!tried.insert(newest.id.generation).second) continue;
      merge_attempt(newest);
      if (left_.has_save() || newest.is_cleared) return;
    }
    if (tried.size() > 1) merge_attempt(known_[0]);
  }

  void merge_attempt(const Checkpoint& newest) {
    newest_ = newest;
    views_.clear();
    std::map<int, const Inventory*> by_seat;
    for (const Inventory* inventory : all_) {
      if (!inventory->view || inventory->view->generation != newest.id.generation) continue;
      const Inventory*& best = by_seat.try_emplace(inventory->view->seat, inventory).first->second;
      if (inventory->view->is_last && !best->view.value_or(FolderView{}).is_last) best = inventory;
    }
    for (const auto& entry : by_seat) views_.push_back(entry.second->view.value_or(FolderView{}));
    left_ = merge_views(newest, views_);
    recall_hashes(left_.files, known_);
    for (const auto& [seat, inventory] : by_seat) {
      if (seat < 0 || std::cmp_greater_equal(seat, kMostHosts)) continue;
      left_.holders.resize(std::max(left_.holders.size(), static_cast<size_t>(seat) + 1));
      left_.holders[static_cast<size_t>(seat)].push_back(inventory->server.host);
    }
  }

  bool has_view(int seat) const { return has(views_, seat, &FolderView::seat); }

  /// A copy may have been made between a kill and the news of it.
  void collect_trusted() {
    std::set<std::tuple<int, std::string, int64_t>> stumps;
    for (const SavedFile& file : left_.files) {
      if (file.condition == Condition::unfinished) stumps.emplace(file.seat, file.name, file.modified);
    }
    const auto is_stump = [&](const SavedFile& file) {
      return file.condition == Condition::whole && stumps.contains({file.seat, file.name, file.modified});
    };
    for (const Checkpoint& each : known_) {
      if (each.id <= newest_.id && each.lineage == newest_.lineage && each.is_trusted() &&
          none_of(each.files, is_stump))
        choices_.trusted.push_back(each);
    }
  }

  /// Going back leaves alone what is no part of the saves.
  Checkpoint gone_back_to(Checkpoint older) const {
    std::set<std::string> names;
    for (const SavedFiles* list : {&older.files, &older.folders}) {
      for (const SavedFile& each : *list) names.insert(each.name);
    }
    std::set<std::string> leaving;
    for (const SavedFile& file : left_.files) {
      for (std::string name = folder_of(file.name);
           file.is_part_of_save() && !name.empty() && !names.contains(name);) {
        leaving.insert(name);
        name = folder_of(name);
      }
    }
    for (const SavedFile& file : left_.files) {
      if (!file.is_part_of_save() && !names.contains(file.name) &&
          (file.generation <= 0 || !leaving.contains(folder_of(file.name))))
        older.files.push_back(file);
    }
    for (const SavedFile& folder : left_.folders) {
      if (!names.contains(folder.name) && !leaving.contains(folder.name)) older.folders.push_back(folder);
    }
    if (!older.has_save() || older.id.generation != left_.id.generation || older.writes.empty())
      older.habit = left_.habit;
    // If a save that has been doubted for its size comes again, that is the job's way.
    const Rhythm rhythm(left_);
    for (std::vector<Writes>* list : {&older.writes, &older.habit}) {
      for (Writes& each : *list) {
        const Writes* last = rhythm.find(each.seat, each.slot);
        if (last != nullptr && last->size > 0 && last->size < last->smallest) each.size = last->size;
      }
    }
    return older;
  }

  /// This needs no copy, and so is not held back by how long one takes.
  std::optional<Checkpoint> without_last_folder(const std::string& folder, const Checkpoint& before) const {
    if (folder.empty()) return std::nullopt;
    Checkpoint rest = left_;
    const auto is_inside = [&](const SavedFile& each) { return each.name.starts_with(folder); };
    int64_t begun = INT64_MAX;
    for (const SavedFile& file : rest.files)
      begun = std::min(begun, is_inside(file) ? file.modified : INT64_MAX);
    std::erase_if(rest.files, is_inside);
    std::erase_if(rest.folders, is_inside);
    const Rhythm rhythm(left_);
    const auto points_into_it = [&](const SavedFile& file) {
      return file.modified > begun && !rhythm.is_aside(file) && folder_of(file.name).empty();
    };
    if (any_of(rest.files, points_into_it) || change_between(before, rest) != Change::save)
      return std::nullopt;
    rest.writes.clear();
    rest.calls.clear();
    rest.basis = judge_save(rest, before, {}).basis;
    measure_save(rest, before);
    return rest.is_trusted() ? std::optional(rest) : std::nullopt;
  }

  /// What is cut short may be an extra, or the first file of the next save. Then the rest is whole.
  std::optional<Checkpoint> without_stumps(const Checkpoint& before) const {
    Checkpoint rest = left_;
    const auto is_stump = [this](const SavedFile& file) {
      return file.condition != Condition::whole && file.generation == left_.id.generation;
    };
    for (const SavedFile& file : left_.files) {
      if (!is_stump(file)) continue;
      const std::string slot = slot_of(file.name);
      const auto writes = std::ranges::find_if(
          rest.writes, [&](const Writes& each) { return each.seat == file.seat && each.slot == slot; });
      const auto was_whole = [&](const SavedFile& each) {
        return each.name == file.name && each.condition == Condition::whole;
      };
      // One that is written in place has destroyed the version before, and a new folder goes as a whole.
      if (file.condition != Condition::unfinished || slot == file.name || any_of(before.files, was_whole) ||
          !has(before.folders, folder_of(file.name), &SavedFile::name))
        return std::nullopt;
      if (writes == rest.writes.end() || writes->modified != file.modified) continue;
      writes->turn = writes->previous_turn;
      if (--writes->count == 0) rest.writes.erase(writes);
    }
    if (std::erase_if(rest.files, is_stump) == 0 || change_between(before, rest) != Change::save)
      return std::nullopt;
    rest.basis = std::min(judge_save(rest, before, {wish_.marker}).basis, Basis::rest);
    measure_save(rest, before);
    return rest.is_trusted() ? std::optional(rest) : std::nullopt;
  }

  /// Nothing had shown that checkpoint to be whole, and the job has since written files of another kind.
  bool was_half(const Checkpoint& before) const {
    std::set<std::string> leaves;
    for (const SavedFile& file : before.files) leaves.insert(slot_of(leaf_of(file.name)));
    const Rhythm rhythm(left_);
    return before.basis == Basis::rest && before.id.number > 0 &&
           any_of(left_.files, [&](const SavedFile& file) {
             return file.is_part_of_save() && !rhythm.is_aside(file) &&
                    !leaves.contains(slot_of(leaf_of(file.name)));
           });
  }

  Judgement judge_as_left(const Checkpoint& before, bool has_lost_seat) const {
    const bool is_as_listed = change_between(newest_, left_) <= Change::logs;
    if (is_as_listed && before.id == newest_.id) return {newest_.basis};
    if (has_lost_seat && change_between(before, left_) == Change::save)
      return {Basis::torn, "a host that has written part of it is gone", "", true};
    Duration quiet_for = kNever;
    for (const FolderView& view : views_) quiet_for = std::min(quiet_for, view.quiet_for);
    const Judgement judgement = judge_save(left_, before, {wish_.marker, quiet_for});
    // An attempt that began with a doubtful save and has not saved since has not cleared that doubt.
    const bool keeps_doubt = is_as_listed && judgement.basis > newest_.basis && newest_.id.number == 0;
    return keeps_doubt ? Judgement{newest_.basis, "it was in doubt before the last attempt too"} : judgement;
  }

  void rank_candidates() {
    const std::vector<Checkpoint>& trusted = choices_.trusted;
    const Checkpoint before = trusted.empty() ? Checkpoint{.ranks = left_.ranks} : trusted[0];
    const bool has_lost_seat = any_of(
        newest_.files, [&](const SavedFile& file) { return file.is_part_of_save() && !has_view(file.seat); });
    const Judgement judgement = judge_as_left(before, has_lost_seat);
    left_.basis = judgement.basis;
    if (measure_save(left_, before) && change_between(newest_, left_) > Change::logs)
      left_.saved_at = Time(newest_date(left_) / 1'000'000);
    choices_.doubt = judgement.doubt;
    doubted_folder_ = judgement.folder;

    std::vector<Checkpoint>& candidates = choices_.candidates;
    const bool is_near = saves_between(before, left_) <= kMostSavesBack ||
                         newest_date(left_) - newest_date(before) <= kLongestTimeBack;
    // A file of settings is nothing to go back to.
    int64_t largest = 0;
    for (const SavedFile& file : left_.files)
      largest = std::max(largest, file.is_part_of_save() ? file.size : 0);
    const auto is_save = [largest](const Checkpoint& each) {
      return each.has_save() && bytes_saved(each) * kSaveOverTrifle >= largest;
    };
    const bool goes_back =
        !left_.is_trusted() && is_save(before) && (judgement.is_broken || (is_near && !was_half(before)));
    if (!left_.is_trusted() && !has_lost_seat) {
      std::optional<Checkpoint> rest = without_stumps(before);
      if (!rest) rest = without_last_folder(judgement.folder, before);
      if (rest) candidates.push_back(*std::move(rest));
    }
    if (!goes_back) candidates.push_back(left_);
    for (const Checkpoint& each : trusted) {
      if (is_save(each)) candidates.push_back(gone_back_to(each));
    }
    if (goes_back) candidates.push_back(left_);

    const auto undone =
        std::ranges::find(known_, newest_.instead_of.value_or(CheckpointId{-1}), &Checkpoint::id);
    const bool is_failed_trial =
        undone != known_.end() && newest_.run_id != wish_.run_id && left_.save == newest_.save;
    if (is_failed_trial) candidates.insert(candidates.begin(), gone_back_to(*undone));
    const Checkpoint* earlier = wish_.steps_back ? find_checkpoint_before(trusted, candidates[0]) : nullptr;
    for (Checkpoint& each : candidates)
      each.instead_of = each.save == newest_.save && !is_failed_trial ? newest_.instead_of : std::nullopt;
    if (earlier != nullptr)
      candidates.insert(candidates.begin(), gone_back_to(*earlier))->instead_of = newest_.id;
  }

  /// A host that has missed the last attempt may have been edited before it, and its `setup` has not seen the
  /// checkpoint. So what it has only replaces what is older.
  FolderChanges edits_that_count(const Inventory& inventory) const {
    FolderChanges edits = inventory.edits;
    if (inventory.view && inventory.view->generation == newest_.id.generation) return edits;
    std::map<std::string_view, int64_t> dates;
    for (const SavedFile& file : left_.files) dates[file.name] = std::max(dates[file.name], file.modified);
    std::erase_if(edits.written, [&](const SavedFile& file) {
      const auto date = dates.find(file.name);
      return date != dates.end() &&
             (!wish_.is_first_attempt || file.generation == kBySetup || file.modified <= date->second);
    });
    // Whoever clears out an old folder does not mean a later checkpoint that is safe in the bucket.
    const bool is_only_survivor = views_.empty() && inventory.view && bucket_newest() == nullptr;
    if (!is_only_survivor) edits.removed.clear();
    if (!is_only_survivor) edits.removed_folders.clear();
    return edits;
  }

  void respect_edits() {
    Edits edits;
    bool has_removed = false;
    bool has_files = false;
    bool touches_doubt = false;
    std::set<std::string_view> saved;
    for (const SavedFile& file : left_.files) {
      if (file.is_part_of_save()) saved.insert(file.name);
    }
    for (const auto& [seat, inventory] : survivors_.hosts) {
      const FolderChanges& own = edits[seat] = edits_that_count(*inventory);
      has_removed =
          has_removed || any_of(own.removed, [&](const std::string& name) { return saved.contains(name); });
      has_files = has_files || (inventory->has_files && inventory->view &&
                                inventory->view->generation == newest_.id.generation);
      touches_doubt = touches_doubt || any_of(own.written, [&](const SavedFile& file) {
                        return !doubted_folder_.empty() && file.name.starts_with(doubted_folder_);
                      });
    }
    choices_.as_left = left_;
    if (has_removed && !has_files)
      std::erase_if(choices_.as_left.files, [](const SavedFile& file) { return file.is_part_of_save(); });
    apply_edits(choices_.as_left, edits);
    for (Checkpoint& each : choices_.candidates) apply_edits(each, edits);
    if (touches_doubt || (has_removed && !choices_.as_left.has_save())) {
      choices_.as_left.basis = std::max(choices_.as_left.basis, Basis::rest);
      choices_.candidates = {choices_.as_left};
      choices_.doubt.clear();
    }
    if (!has_removed) return;
    // No later fallback may bring back what has been removed.
    choices_.trusted.clear();
    for (Checkpoint& each : choices_.candidates) begin_lineage(each);
    begin_lineage(choices_.as_left);
  }

  static void begin_lineage(Checkpoint& checkpoint) {
    checkpoint.lineage = 0;
    checkpoint.is_cleared = true;
    checkpoint.instead_of.reset();
    if (!checkpoint.has_save())
      checkpoint = {
          .files = std::move(checkpoint.files), .folders = std::move(checkpoint.folders), .is_cleared = true};
  }

  Choices start_afresh() {
    Edits edits;
    const auto is_earlier = [](const SavedFile& each) { return each.generation != kBySetup; };
    for (const auto& [seat, inventory] : survivors_.hosts) {
      FolderChanges& own =
          edits[seat] = {.written = inventory->edits.written, .folders = inventory->edits.folders};
      std::erase_if(own.written, is_earlier);
      std::erase_if(own.folders, is_earlier);
    }
    std::ranges::copy_if(left_.files, std::back_inserter(choices_.orphans),
                         [&](const SavedFile& file) { return !has_view(file.seat); });
    choices_.as_left = {.is_cleared = true};
    apply_edits(choices_.as_left, edits);
    choices_.candidates = {choices_.as_left};
    return std::move(choices_);
  }

  const Survivors& survivors_;
  const Wish& wish_;
  std::vector<const Inventory*> all_;
  std::vector<Checkpoint> known_;  ///< The newest first.
  Checkpoint newest_, left_;       ///< The last attempt's last list, and its folder at the end.
  std::vector<FolderView> views_;
  std::string doubted_folder_;
  Choices choices_;
};

}  // namespace

Choices choose_checkpoint(const Survivors& survivors, const Wish& wish) {
  Choices choices = Chooser(survivors, wish).choose();
  if (!choices.rival || choices.as_left.has_save()) return choices;
  // Nothing is left of the other training, so the hosts count as new.
  std::vector<Inventory> blanks(survivors.hosts.size());
  Survivors newcomers{.bucket = survivors.bucket};
  for (size_t i = 0; i < blanks.size(); ++i) {
    blanks[i].edits = survivors.hosts[i].second->edits;
    newcomers.hosts.emplace_back(survivors.hosts[i].first, &blanks[i]);
  }
  Choices stored = Chooser(newcomers, wish).choose();
  stored.last_generation = choices.last_generation;
  return stored;
}

const Checkpoint* find_checkpoint_before(const std::vector<Checkpoint>& trusted, const Checkpoint& current) {
  const auto found = std::ranges::find_if(
      trusted, [&](const Checkpoint& each) { return each.has_save() && each.save < current.save; });
  return found != trusted.end() ? &*found : nullptr;
}

std::vector<Checkpoint> worth_keeping(const Checkpoint& newest, std::vector<Checkpoint> older) {
  if (newest.basis == Basis::success && newest.is_copied) return {};
  bool has_trusted = newest.is_trusted();
  bool has_copied = has_trusted && newest.is_copied;
  bool has_safe = newest.is_safe();
  bool has_earlier = false;
  int64_t save = newest.save;
  std::erase_if(older, [&](const Checkpoint& each) {
    if (each.id == newest.instead_of) return false;
    if (!each.is_trusted() || each.id == newest.id || each.files.empty()) return true;
    const bool is_earlier = has_trusted && each.save < save;
    const bool is_needed = !has_trusted || (is_earlier && !has_earlier) || (each.is_copied && !has_copied) ||
                           (each.is_safe() && !has_safe);
    if (!std::exchange(has_trusted, true)) save = each.save;
    has_earlier = has_earlier || is_earlier;
    has_copied = has_copied || each.is_copied;
    has_safe = has_safe || each.is_safe();
    return !is_needed;
  });
  return older;
}

}  // namespace tpurun::supervision
