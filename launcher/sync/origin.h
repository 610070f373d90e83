// A host's work folder may be the very folder that is synced, as on a shared disk. A snapshot must not change
// that, since it is the user's own. No path or inode proves it, so the sender leaves a mark there.
#pragma once

#include <string>

namespace tpurun::sync {

/// It only writes into a folder that has been a work folder.
void mark_origin(const std::string& folder, const std::string& run_id);
bool is_origin(const std::string& folder, const std::string& run_id);

}  // namespace tpurun::sync
