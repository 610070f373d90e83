// The checkpoint folder before an attempt: how the last one has left it, and what a person has done since.
#pragma once

#include "launcher/agent/checkpoints/folder.h"

namespace tpurun::agent {

/// What has changed since `setup_began`, by the clock of files, is the work of `sync` or `setup`. Of the
/// server only the store is filled in. Blocks, and may throw std::system_error.
Inventory take_inventory(const CheckpointFolder& folder, int64_t setup_began);

/// The latest record in the store, which hosts may share.
std::optional<checkpoint::FolderRecord> latest_record(const CheckpointFolder& folder);
/// Whether an agent is watching the folder.
bool is_in_use(const CheckpointFolder& folder);

}  // namespace tpurun::agent
