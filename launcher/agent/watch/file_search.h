// Finding files on the host's disk. It may block, so it is for background jobs.
#pragma once

#include <sys/stat.h>

#include <functional>

#include "base/text.h"
#include "launcher/protocol/written_file.h"

namespace tpurun::agent {

std::string real_path(const std::string& path);

/// Visits all but folders at or under the roots, shallow ones first. A folder is entered if `enter`, which
/// gets the names in it, allows that.
void walk(const Strings& roots, const std::function<bool(const std::string&, const Strings&)>& enter,
          const std::function<void(const std::string& path, const struct stat&)>& visit);

/// Visits the files and links that a pattern names, from the current folder. A link is only followed where
/// the pattern spells its name out, since such a one usually leads to a larger disk.
void find_files(const std::string& pattern, const std::function<void(WrittenFile)>& visit);

}  // namespace tpurun::agent
