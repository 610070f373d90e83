// What of this machine a run behind `--via` needs there: the snapshot of its code, its spec, its hostfile and
// the scripts that its hooks name. They keep their places relative to each other.
#pragma once

#include "launcher/sync/source_tree.h"
#include "resolver/spec/resolve.h"

namespace tpurun::via {

/// Its `folder` is the one that holds all of them, and the current folder. No key file is in it. Throws
/// sync::SourceError and Interrupted.
sync::SourceTree read_project(const Draft& draft);
/// A tree of one file.
sync::SourceTree read_single_file(const std::string& path);

}  // namespace tpurun::via
