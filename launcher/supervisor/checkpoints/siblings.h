// Where each save has a folder of its own, the newest can be held against those before it.
#pragma once

#include "launcher/protocol/checkpoint.h"

namespace tpurun::supervision {

struct FolderComparison {
  std::string folder;
  std::string lacking;  ///< Empty if it has all that the two before it had.
};

/// For each folder with one of the `changed` files that this attempt has made, and that follows another like
/// it.
std::vector<FolderComparison> compare_with_siblings(const Checkpoint& state, const SavedFiles& changed);

}  // namespace tpurun::supervision
