// The keys around a job's attempts: `sync`, `restart` and `hooks`.
#pragma once

#include "resolver/spec/reader.h"

namespace tpurun {

Sync read_sync(const Reader& reader);
Restart read_restart(const Reader& reader);
Hooks read_hooks(const Reader& reader);

}  // namespace tpurun
