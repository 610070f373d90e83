// Putting the hosts' folders together into one.
#pragma once

#include <map>
#include <set>

#include "launcher/protocol/checkpoint.h"

namespace tpurun::supervision {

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
