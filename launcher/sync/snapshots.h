// The code that runs were started with, stored by content in tpurun's state folder:
//
//   snapshots/contents/NAME   each file's content, once
//   snapshots/trees/ID        a compressed Listing
//
// A run's directory lists the ids of the snapshots that it needs. Every call blocks.
#pragma once

#include <functional>
#include "launcher/sync/source_tree.h"

namespace tpurun::sync {

/// Copies what the store lacks, and gives the id. From then on the tree's contents are the store's. Throws
/// std::system_error and Interrupted.
std::string store_snapshot(SourceTree& tree, const std::string& run_directory);
/// Nothing unless it is all there.
std::optional<SourceTree> load_snapshot(const std::string& id, const std::string& folder);
/// Removes whatever none of these runs needs.
void remove_unused_snapshots(const std::function<Strings()>& list_run_directories);

/// `base` with the changes that lead from `before` to `after`.
Listing with_changes(const Listing& base, const Listing& before, const Listing& after);

}  // namespace tpurun::sync
