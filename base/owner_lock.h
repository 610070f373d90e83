// Files that are locked for as long as some process lives. A lock passes to a child with its descriptor.
#pragma once

#include "base/file.h"

namespace tpurun {

/// Empty if another holds it, with EAGAIN in errno.
Fd take_owner_lock(const std::string& path);
/// A file that any number may hold, and that is free once all of them have gone. Empty if it cannot be made.
Fd hold_file(const std::string& path);
bool is_held(const std::string& path);
/// 0 unless the holder has locked it in its own name, as the first two releases did.
pid_t find_named_holder(const std::string& path);

}  // namespace tpurun
