// Putting the hosts' folders together into one.
#pragma once

#include "launcher/protocol/checkpoint.h"

namespace tpurun::supervision {

struct SeatChanges {
  int seat = 0;
  const FolderChanges* changes = nullptr;
};

/// The files of `base`, as they are after each host's changes. Removed folders are not looked at.
SavedFiles merge_changes(const SavedFiles& base, const std::vector<SeatChanges>& hosts);
bool is_in_any(const SavedFile& file, const Strings& folders);

/// What can be restored, the best first: the newest checkpoint with the edits that were made since, and then
/// the one before it. `hosts` pairs the seat of one host on each disk with what it has. The ids are the new
/// ones.
std::vector<Checkpoint> find_candidates(const std::vector<std::pair<int, const Holdings*>>& hosts,
                                        const std::vector<const Holdings*>& spares);

}  // namespace tpurun::supervision
