// The checkpoint folder between two attempts: what has been done to it, and making it a checkpoint again.
// Every call blocks, and may throw std::system_error.
#pragma once

#include "launcher/agent/checkpoints/folder.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// Edited files are put into the store. The depot's host and address are left empty.
Holdings find_holdings(const CheckpointFolder& folder, bool is_first_attempt);

/// Gives a call to the store of one of the order's sources.
using CallDepot = std::function<checkpoint::Call(const Depot&)>;
/// Nothing in the folder changes unless every file can be had.
CheckpointDone restore(const CheckpointFolder& folder, const Restore& order, const CallDepot& call_depot,
                       const checkpoint::Progress& progress);

/// Notes how an attempt has left the folder.
void note_departure(const CheckpointFolder& folder, CheckpointId newest);

}  // namespace tpurun::agent
