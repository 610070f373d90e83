// A file that names the live process which holds it, and nobody once that has gone.
#pragma once

#include "base/file.h"

namespace tpurun {

/// Empty if another process holds it, with EAGAIN in errno. Its holder must not open the file again.
Fd take_owner_lock(const std::string& path);
/// A file that any number may hold, and that is free once all of them have gone. Empty if it cannot be made.
Fd hold_file(const std::string& path);
bool is_held(const std::string& path);

/// Sends `signal`, unless it is 0, to the holder. Returns whether there is one.
bool signal_owner(const std::string& path, int signal);

}  // namespace tpurun
