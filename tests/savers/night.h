// A saver's night: the real supervisor and the agents' real folders, with a fault in each attempt. Each
// restart is held against the same job on a shared disk, restarted by a plain loop.
#pragma once

#include "base/text.h"

namespace tpurun::savers {

struct Tally {
  int64_t restarts = 0;
  int64_t as_good = 0, one_behind = 0;  ///< Where the yardstick resumes, and no disk is lost or damaged.
  int64_t from_copy = 0;                ///< Where one is.
  int64_t before_copy = 0;              ///< The same before any whole save had been copied.
  int64_t rescued = 0, as_torn = 0;     ///< Where the yardstick finds a torn save.
};

/// Gives the rules that were broken. `root` is an empty folder.
Strings play_night(uint64_t seed, const std::string& root, Tally& tally, bool is_verbose);

}  // namespace tpurun::savers
