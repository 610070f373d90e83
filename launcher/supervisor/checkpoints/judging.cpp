#include "launcher/supervisor/checkpoints/judging.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <array>

#include "launcher/supervisor/checkpoints/rhythm.h"

namespace tpurun::supervision {
namespace {

/// What Trainer, torch.distributed.checkpoint and Orbax write last in a save's folder.
constexpr std::array kLastFiles{"trainer_state.json", ".metadata", "commit_success.txt"};
/// A job that deletes a save in order to write the next does so within this time.
constexpr Duration kDeletingBeforeSave = 30s;
/// Between the moments at which two hosts look, in nanoseconds.
constexpr int64_t kLongestSkew = 2'000'000'000;

using Doubt = std::optional<Judgement>;

/// The pattern may name the whole of it, or its last part.
bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch(pattern.c_str(), leaf_of(name).c_str(), 0) == 0;
}

std::set<std::string> slots_of_saves(const Checkpoint& state) {
  std::set<std::string> slots;
  for (const SavedFile& file : state.files) {
    if (!file.is_log) slots.insert(slot_of(file.name));
  }
  return slots;
}

/// What this attempt has written since `before`, but for logs and status files.
SavedFiles saved_since(const Checkpoint& before, const Checkpoint& now, const Rhythm& rhythm) {
  SavedFiles changed = changed_since(before, now);
  std::erase_if(changed,
                [&](const SavedFile& file) { return file.generation <= 0 || rhythm.is_aside(file); });
  return changed;
}

class Judge {
 public:
  Judge(const Checkpoint& now, const Checkpoint& before, const SaveSigns& signs)
      : now_(now), before_(before), signs_(signs) {}

  Judgement judge() const {
    if (Doubt stump = find_stump()) return with_folder(*stump);
    if (Doubt deleted = find_deleted_save()) return *deleted;
    if (saved_.empty()) return {before_.is_trusted() && before_.has_save() ? before_.basis : Basis::rest};
    const SavedFile* marker = find_new_marker();
    if (Doubt unmarked = find_unmarked(marker)) return with_folder(*unmarked);
    // Below the top, a marker may be that of an earlier save.
    const auto lacks_marker = [&](const FolderComparison& each) {
      return !each.lacking.empty() && contains(marker->name, "/") && !marker->name.starts_with(each.folder);
    };
    if (marker != nullptr && none_of(siblings_, lacks_marker))
      return find_stale_host(*marker).value_or(Judgement{Basis::marker});
    if (Doubt inside = find_open_call()) return with_folder(*inside);
    const bool have_returned = have_calls_returned();
    const auto is_by_library = [this](const Writes& each) {
      return each.is_by_library || each.count < 2 || rhythm_.is_status(each);
    };
    if (have_returned && all_of(now_.writes, is_by_library)) return {Basis::library};
    if (Doubt lacking = find_lacking()) return *lacking;
    if (Doubt shrunk = find_shrunk()) return with_folder(*shrunk);
    return {have_returned || (now_.calls.empty() && has_last_file()) ? Basis::library : Basis::rest};
  }

 private:
  const FolderComparison* comparison_of(const std::string& name) const {
    const auto found = std::ranges::find_if(
        siblings_, [&](const FolderComparison& each) { return name.starts_with(each.folder); });
    return found != siblings_.end() ? &*found : nullptr;
  }

  /// A folder that can be compared says more than a count, which misses one that came and went.
  bool is_in_compared_folders(const Writes& writes) const {
    return any_of(siblings_, [&](const FolderComparison& each) {
      const std::string parent = slot_of(folder_of(each.folder));
      return each.lacking.empty() && writes.slot.starts_with(parent) &&
             contains(writes.slot.substr(parent.size()), "/") &&
             (writes.count == 1 || writes.slot.starts_with(slot_of(each.folder)));
    });
  }

  /// Two random names may share a slot, which then seems to be ahead of all the others.
  bool was_in_removed_folder(const Writes& writes) const {
    const auto is_its = [&](const SavedFile& each) { return slot_of(each.name) == folder_of(writes.slot); };
    return writes.count == 1 && contains(writes.slot, "/") && none_of(now_.folders, is_its) &&
           any_of(saved_,
                  [&](const SavedFile& file) { return slot_of(leaf_of(file.name)) == leaf_of(writes.slot); });
  }

  /// Names the save's folder, if the last save before it lies elsewhere.
  Judgement with_folder(Judgement doubt) const {
    const auto newest = std::ranges::max_element(saved_, {}, &SavedFile::modified);
    const FolderComparison* own = newest != saved_.end() ? comparison_of(newest->name) : nullptr;
    if (own != nullptr) doubt.folder = own->folder;
    return doubt;
  }

  /// A draft that would have been renamed is no part of a save, so it may be unfinished.
  Doubt find_stump() const {
    std::set<std::string> known;
    for (const std::string& slot : slots_of_saves(before_)) known.insert(leaf_of(slot));
    for (const SavedFile& file : changed_) {
      if (file.condition == Condition::whole) continue;
      const Writes* writes = rhythm_.writes_of(file);
      const bool is_known =
          known.contains(leaf_of(slot_of(file.name))) || (writes != nullptr && writes->count > 1);
      const FolderComparison* folder = comparison_of(file.name);
      if (!is_known && (folder == nullptr || folder->lacking.empty())) continue;
      if (file.condition == Condition::unfinished)
        return Judgement{Basis::torn, file.name + " was not written to its end", "", true};
      return Judgement{Basis::doubtful, file.name + " was being written when its host went down", "", true};
    }
    return std::nullopt;
  }

  Doubt find_deleted_save() const {
    if (signs_.quiet_for > kDeletingBeforeSave) return std::nullopt;
    std::map<int, int64_t> lost_bytes;
    std::set<std::pair<int, std::string>> slots;
    for (const SavedFile& file : now_.files) {
      if (file.is_part_of_save()) lost_bytes[file.seat] -= 2 * file.size;
      slots.emplace(file.seat, slot_of(file.name));
    }
    for (const SavedFile& file : before_.files)
      lost_bytes[file.seat] += file.is_part_of_save() ? file.size : 0;
    for (const SavedFile& file : before_.files) {
      if (file.is_part_of_save() && lost_bytes[file.seat] > 0 &&
          !slots.contains({file.seat, slot_of(file.name)}))
        return Judgement{Basis::doubtful, file.name + " has been deleted, and nothing has taken its place"};
    }
    return std::nullopt;
  }

  bool is_marker(const std::string& name) const {
    return !signs_.marker.empty() && matches(signs_.marker, name);
  }

  const SavedFile* find_new_marker() const {
    const SavedFile* newest = nullptr;
    const bool has_text = any_of(
        before_.files, [this](const SavedFile& file) { return file.size > 0 && is_marker(file.name); });
    for (const SavedFile& file : changed_) {
      if (has_text && file.size == 0) continue;  // A kill has come between its opening and its text.
      if (is_marker(file.name) && !file.is_log && (newest == nullptr || file.modified > newest->modified))
        newest = &file;
    }
    return newest;
  }

  /// Whether a new folder has begun to look like those that have a marker, and has none itself.
  bool has_unmarked_folder() const {
    const auto top_of = [](const std::string& name) { return name.substr(0, name.find('/') + 1); };
    std::set<std::string> marked;
    std::set<std::string> leaves;
    for (const Checkpoint* state : {&before_, &now_}) {
      for (const SavedFile& file : state->files) {
        if (is_marker(file.name)) marked.insert(top_of(file.name));
      }
      for (const SavedFile& file : state->files) {
        if (marked.contains(top_of(file.name))) leaves.insert(leaf_of(file.name));
      }
    }
    const auto lacks_marker = [&](const FolderComparison& each) {
      return !each.lacking.empty() && is_marker(slot_of(each.folder) + each.lacking);
    };
    return any_of(siblings_, lacks_marker) ||
           (!marked.contains("") && any_of(saved_, [&](const SavedFile& file) {
             return !marked.contains(top_of(file.name)) && leaves.contains(leaf_of(file.name));
           }));
  }

  /// Once a job has written its marker, a save without it is not whole.
  Doubt find_unmarked(const SavedFile* marker) const {
    std::set<std::string> slots;
    for (const Checkpoint* state : {&before_, &now_}) {
      for (const SavedFile& file : state->files) {
        if (is_marker(file.name)) slots.insert(slot_of(file.name));
      }
    }
    if (slots.empty()) return std::nullopt;
    Judgement unmarked{Basis::torn, fmt::format("no {} has followed it", signs_.marker)};
    for (const Rhythm::Lag& lag : rhythm_.lags()) {
      const bool is_overtaken = marker != nullptr && marker->seat == lag.ahead->seat &&
                                marker->modified > lag.ahead->modified && lag.behind->seat == marker->seat;
      if (slots.contains(lag.behind->slot) && !is_overtaken && !is_in_compared_folders(*lag.behind))
        return unmarked;
    }
    if (has_unmarked_folder()) return unmarked;
    const std::set<std::string> known = slots_of_saves(before_);
    const Writes* last = marker != nullptr ? rhythm_.writes_of(*marker) : nullptr;
    for (const SavedFile& file : saved_) {
      const Writes* writes = rhythm_.writes_of(file);
      if (writes == nullptr || file.size * kSaveOverTrifle < before_.save_bytes) continue;
      // What always comes after the marker is never written more often than that.
      const Writes* own = marker == nullptr ? rhythm_.find(file.seat, *slots.begin()) : last;
      const bool is_after =
          own != nullptr && own->seat == file.seat && writes->turn > own->turn && writes->count > own->count;
      if (is_after || (own == nullptr && marker == nullptr && known.contains(writes->slot))) return unmarked;
    }
    return std::nullopt;
  }

  /// The hosts do not look at the same instant, so with quick saves one may have seen the save before.
  Doubt find_stale_host(const SavedFile& marker) const {
    const Writes* last = rhythm_.writes_of(marker);
    if (last == nullptr || last->modified - last->previous_modified > kLongestSkew) return std::nullopt;
    for (const Rhythm::Lag& lag : rhythm_.lags()) {
      if (lag.behind->seat != marker.seat && lag.ahead->count == last->count)
        return Judgement{Basis::doubtful, fmt::format("its {} is of the save before", lag.behind->slot)};
    }
    return std::nullopt;
  }

  bool do_all_call() const { return !now_.calls.empty() && std::ssize(now_.calls) == now_.calls[0].world; }

  /// How many of the save's files were written inside a library's call.
  std::ptrdiff_t count_by_library() const {
    return std::ranges::count_if(saved_, [this](const SavedFile& file) {
      const Writes* writes = rhythm_.writes_of(file);
      return writes != nullptr && writes->is_by_library;
    });
  }

  Doubt find_open_call() const {
    int64_t most = 0;
    for (const SaveCalls& call : now_.calls) most = std::max(most, call.returns);
    for (const SaveCalls& call : now_.calls) {
      const bool is_late = call.is_inside() || (do_all_call() && call.returns == most - 1);
      if (is_late && count_by_library() > 0)
        return Judgement{Basis::doubtful, fmt::format("rank {} has not finished it", call.rank)};
    }
    return std::nullopt;
  }

  bool have_calls_returned() const {
    const auto is_level = [this](const SaveCalls& call) {
      return !call.is_inside() && call.returns == now_.calls[0].returns;
    };
    return do_all_call() && all_of(now_.calls, is_level) && count_by_library() == std::ssize(saved_);
  }

  Doubt find_lacking() const {
    for (const FolderComparison& each : siblings_) {
      if (!each.lacking.empty() && now_.ranks == before_.ranks)
        return Judgement{Basis::doubtful,
                         fmt::format("{} lacks the {} that earlier saves had", each.folder, each.lacking),
                         each.folder};
    }
    for (const Rhythm::Lag& lag : rhythm_.lags()) {
      if (!is_in_compared_folders(*lag.behind) && !was_in_removed_folder(*lag.behind))
        return with_folder(
            {Basis::doubtful, fmt::format("it lacks the {} that earlier saves had", lag.behind->slot)});
    }
    return std::nullopt;
  }

  /// An exception in the middle of a write closes the file as if it were whole. It hardly does so at the same
  /// size twice.
  Doubt find_shrunk() const {
    for (const SavedFile& file : saved_) {
      const Writes* writes = rhythm_.writes_of(file);
      const auto was_as_small = [&](const Writes& each) {
        return each.slot == writes->slot && each.size == file.size;
      };
      if (writes != nullptr && file.modified == writes->modified && file.size * 3 < writes->smallest * 2 &&
          none_of(now_.habit, was_as_small))
        return Judgement{Basis::doubtful, file.name + " is much smaller than in earlier saves"};
    }
    return std::nullopt;
  }

  /// Such a file only speaks for its own folder, and that must be the whole save.
  bool has_last_file() const {
    return any_of(saved_, [this](const SavedFile& last) {
      if (!has(kLastFiles, leaf_of(last.name))) return false;
      const std::string folder = folder_of(last.name);
      const std::string parent = folder_of(folder);
      const auto is_parent = [&](const SavedFile& each) { return each.name == parent; };
      const auto is_inside = [&](const SavedFile& file) {
        return file.name.starts_with(folder) && file.condition == Condition::whole &&
               (file.seat != last.seat || file.modified <= last.modified);
      };
      // The last file of a library that other ranks do not wait for says nothing of theirs.
      const bool is_of_all = leaf_of(last.name) != kLastFiles[0] || now_.ranks == 1 || before_.has_save();
      return is_of_all &&
             (parent.empty() || (slot_of(folder.substr(parent.size())) != folder.substr(parent.size()) &&
                                 any_of(before_.folders, is_parent))) &&
             all_of(saved_,
                    [&](const SavedFile& file) { return is_inside(file) || !is_of_same_save(file, last); });
    });
  }

  /// What lies in the folder of an earlier save, which was not copied, is no part of this one.
  static bool is_of_same_save(const SavedFile& file, const SavedFile& last) {
    const std::string folder = folder_of(last.name);
    return file.name.starts_with(folder) || file.modified > last.modified ||
           !slot_of(file.name).starts_with(slot_of(folder));
  }

  const Checkpoint& now_;
  const Checkpoint& before_;
  const SaveSigns& signs_;
  Rhythm rhythm_{now_};
  SavedFiles changed_ = changed_since(before_, now_);
  SavedFiles saved_ = saved_since(before_, now_, rhythm_);
  std::vector<FolderComparison> siblings_ = compare_with_siblings(now_, saved_);
};

/// `step-4/chunk0` and `step-4/chunk1` are parts of one save.
bool may_number_parts(const std::string& slot) {
  return contains(leaf_of(slot), "#") && contains(folder_of(slot), "#");
}

/// Whether the file that was behind has only come after the next of the one that was ahead.
bool came_with_next_save(const Rhythm::Lag& lag, const SavedFiles& written, const Rhythm& rhythm) {
  const auto written_again_at = [&](const Writes& earlier) -> std::optional<int64_t> {
    const Writes* writes = rhythm.find(earlier.seat, earlier.slot);
    const auto file = std::ranges::find_if(
        written, [&](const SavedFile& each) { return rhythm.writes_of(each) == writes; });
    if (writes == nullptr || writes->count > earlier.count + 1 || file == written.end()) return std::nullopt;
    return file->modified;
  };
  const std::optional<int64_t> ahead = written_again_at(*lag.ahead);
  return ahead && written_again_at(*lag.behind) >= ahead;
}

/// A host that has not told of anything since may have had more to write.
bool have_all_gone_on(const Checkpoint& saved, const Checkpoint& now, const Rhythm& rhythm) {
  std::set<int> waiting;
  for (const Writes& writes : saved.writes) waiting.insert(writes.seat);
  for (const SavedFile& file : changed_since(saved, now)) {
    if (!rhythm.is_aside(file)) waiting.erase(file.seat);
  }
  // One that has only written its settings takes no part in the saves.
  for (const int seat : saved.save > 2 ? std::set(waiting) : std::set<int>()) {
    if (none_of(saved.writes, [&](const Writes& each) { return each.seat == seat && each.count > 1; }))
      waiting.erase(seat);
  }
  return waiting.empty();
}

/// A first save that is written slowly looks like a log until it is closed.
bool has_mistaken_log(const Checkpoint& saved, const SavedFiles& written) {
  std::set<std::string_view> logs;
  for (const SavedFile& file : saved.files) {
    if (file.is_log) logs.insert(file.name);
  }
  return any_of(written, [&](const SavedFile& file) { return logs.contains(file.name); });
}

}  // namespace

Judgement judge_save(const Checkpoint& now, const Checkpoint& before, const SaveSigns& signs) {
  return Judge(now, before, signs).judge();
}

bool has_begun_next(const Checkpoint& saved, const Checkpoint& now) {
  const Rhythm then(saved);
  const Rhythm rhythm(now);
  const SavedFiles written = saved_since(saved, now, rhythm);
  if (!saved.has_save() || !have_all_gone_on(saved, now, rhythm) || has_mistaken_log(saved, written))
    return false;
  std::set<std::pair<int, std::string>> awaited;
  for (const Rhythm::Lag& lag : then.lags()) {
    // A host that is behind may only be slow.
    if (lag.behind->seat != lag.ahead->seat) return false;
    if (!came_with_next_save(lag, written, rhythm)) awaited.emplace(lag.behind->seat, lag.behind->slot);
  }
  std::set<std::string> folders;
  for (const SavedFile& file : saved.files) folders.insert(folder_of(file.name));
  // What has been added to it may have been deleted again.
  for (const Writes& writes : now.writes) {
    const Writes* earlier = then.find(writes.seat, writes.slot);
    const auto is_its_folder = [&](const std::string& folder) {
      return slot_of(folder) == folder_of(writes.slot);
    };
    if (earlier == nullptr ? !rhythm.is_status(writes) && any_of(folders, is_its_folder)
                           : writes.count > earlier->count && awaited.contains({writes.seat, writes.slot}))
      return false;
  }
  const std::vector<FolderComparison> siblings = compare_with_siblings(now, written);
  bool is_repeated = false;
  for (const SavedFile& file : written) {
    const std::string slot = slot_of(file.name);
    const std::string folder = folder_of(file.name);
    const Writes* earlier = then.find(file.seat, slot);
    const bool is_in_next_folder =
        !folders.contains(folder) && saved.save > 1 &&
        any_of(siblings, [&](const FolderComparison& each) { return file.name.starts_with(each.folder); });
    const bool adds_to_folder =
        folders.contains(folder) && (may_number_parts(slot) || slot_of(folder) != folder) &&
        none_of(saved.files, [&](const SavedFile& each) { return each.name == file.name; });
    if (awaited.contains({file.seat, slot}) ||
        (adds_to_folder && (earlier == nullptr || may_number_parts(slot) || !saved.is_trusted())) ||
        (earlier == nullptr && !is_in_next_folder))
      return false;
    is_repeated = is_repeated || earlier == nullptr ||
                  earlier->size * kSaveOverTrifle * std::ssize(saved.writes) >= saved.save_bytes;
  }
  return is_repeated;
}

Change change_between(const Checkpoint& before, const Checkpoint& now) {
  const SavedFiles changed = changed_since(before, now);
  if (!saved_since(before, now, Rhythm(now)).empty()) return Change::save;
  if (!all_of(changed, &SavedFile::is_log) || now.files.size() < before.files.size())
    return Change::small_things;
  return changed.empty() ? Change::none : Change::logs;
}

bool measure_save(Checkpoint& now, const Checkpoint& before) {
  std::set<std::pair<int, std::string>> leaves;
  std::set<std::pair<std::string, std::optional<uint64_t>>> contents;
  for (const SavedFile& file : before.files) {
    if (file.is_part_of_save()) leaves.emplace(file.seat, slot_of(leaf_of(file.name)));
    if (file.hash) contents.emplace(file.name, file.hash);
  }
  const Rhythm rhythm(now);
  std::map<int, int64_t> bytes;
  bool is_repeated = !before.has_save();
  for (const SavedFile& file : changed_since(before, now)) {
    if (!file.is_part_of_save() || contents.contains({file.name, file.hash})) continue;
    // Saves that came and went uncopied must not add up.
    const Writes* writes = rhythm.writes_of(file);
    if (writes == nullptr || may_number_parts(writes->slot) || file.modified >= writes->modified)
      bytes[file.seat] += std::max<int64_t>(file.size, 1);
    is_repeated =
        is_repeated || (!rhythm.is_aside(file) && leaves.contains({file.seat, slot_of(leaf_of(file.name))}));
  }
  int64_t most = 0;
  for (const auto& entry : bytes) most = std::max(most, entry.second);
  const bool is_progress = most > 0 && most * kSaveOverTrifle >= before.save_bytes;
  const bool is_next = is_progress && is_repeated;
  now.save = before.save + (is_next ? 1 : 0);
  now.save_bytes = is_next && now.is_trusted() ? most
                   : is_repeated               ? std::max(before.save_bytes, most)
                                               : before.save_bytes + most;
  return is_progress;
}

int64_t saves_between(const Checkpoint& before, const Checkpoint& now) {
  const Rhythm then(before);
  const Rhythm rhythm(now);
  int64_t most = 0;
  for (const Writes& writes : now.writes) {
    const Writes* earlier =
        before.id.generation == now.id.generation ? then.find(writes.seat, writes.slot) : nullptr;
    if (!rhythm.is_status(writes) && !may_number_parts(writes.slot))
      most = std::max(most, writes.count - (earlier != nullptr ? earlier->count : 0));
  }
  return most;
}

}  // namespace tpurun::supervision
