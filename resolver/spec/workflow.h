// The keys around a job's attempts: `sync`, `restart` and `hooks`.
#pragma once

#include "resolver/spec/reader.h"

namespace tpurun {

/// A path on the hosts.
std::string read_path(const Reader& reader);
std::vector<DeclaredOutput> read_outputs(const Reader& reader);
void read_logs(const Reader& reader, Plan& plan);
Sync read_sync(const Reader& reader);
std::vector<DataSet> read_data(const Reader& reader);
void read_setup(const Reader& reader, Plan& plan);
Restart read_restart(const Reader& reader);
Hooks read_hooks(const Reader& reader);
Checkpoints read_checkpoints(const Reader& reader);
Via read_via(const Reader& reader);
Queue read_queue(const Reader& reader);

}  // namespace tpurun
