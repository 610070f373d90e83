// Whether what the job has written in its checkpoint folder is a whole save, and how that is known. A doubt
// only ever makes an older save preferable, so a wrong guess costs one save and destroys nothing.
#pragma once

#include <map>
#include <set>

#include "launcher/protocol/checkpoint.h"

namespace tpurun::supervision {

struct Judgement {
  Basis basis = Basis::rest;
  std::string doubt;       ///< What speaks against it.
  std::string folder;      ///< The save's own, if the doubt is about that.
  bool is_broken = false;  ///< A file is lost or may be damaged, so any older checkpoint is better.
};

struct SaveSigns {
  std::string marker;    ///< The user's.
  Duration quiet_for{};  ///< Since any host's folder changed.
};

/// `before` is the last checkpoint that was trusted.
Judgement judge_save(const Checkpoint& now, const Checkpoint& before, const SaveSigns& signs);
/// Whether the job has gone on from `saved` to its next save, which shows that one to be whole.
bool has_begun_next(const Checkpoint& saved, const Checkpoint& now);

enum class Change : uint8_t { none, logs, small_things, save };
Change change_between(const Checkpoint& before, const Checkpoint& now);
/// Sets `save` and `save_bytes`. Returns whether enough has been written to be the job's progress.
bool measure_save(Checkpoint& now, const Checkpoint& before);
/// How many saves the job has begun from one to the other, which is of the same attempt.
int64_t saves_between(const Checkpoint& before, const Checkpoint& now);

// Where each save has a folder of its own, the newest can be held against those before it.

struct FolderComparison {
  std::string folder;
  std::string lacking;  ///< Empty if it has all that the two before it had.
};

/// For each folder with one of the `changed` files that this attempt has made, and that follows another like
/// it.
std::vector<FolderComparison> compare_with_siblings(const Checkpoint& state, const SavedFiles& changed);

// Putting the hosts' folders together into one.

/// `state` is any checkpoint of the views' attempt. A seat without a view stays as it is there.
Checkpoint merge_views(Checkpoint state, const std::vector<FolderView>& views);
/// The folders that have a file in them, at any depth.
std::set<std::string> used_folders(const Checkpoint& state);
/// The folders of old saves that one host has removed. On a shared disk that would have removed the other
/// hosts' files in them too.
Strings rotated_folders(const std::vector<FolderView>& views);

/// The files of `now` that `before` lacks in that version.
SavedFiles changed_since(const Checkpoint& before, const Checkpoint& now);
/// Gives each file the hash that one of `known` has for it. A log may have changed and kept its date.
void recall_hashes(SavedFiles& files, const std::vector<Checkpoint>& known);

/// Gives each file the hash of its seat's file of that name in `read`.
void adopt_hashes(SavedFiles& files, const SavedFiles& read);

/// What a person has done to the folder of each seat.
using Edits = std::map<int, FolderChanges>;
void apply_edits(Checkpoint& checkpoint, const Edits& edits);

}  // namespace tpurun::supervision
