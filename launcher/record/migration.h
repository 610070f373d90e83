// All that is kept for the first two releases: reading the runs that they have stored, and stopping those
// that they have left running.
#pragma once

#include "launcher/protocol/requests.h"
#include "launcher/record/journal.h"

namespace tpurun {

/// For a directory that has no journal. It changes nothing there.
Journal migrate_run(const std::string& directory);
bool has_earlier_format(const std::string& directory);
/// Once a journal has taken their place.
void remove_earlier_formats(const std::string& directory);

/// Their owners take requests as signals. It does nothing to one of this release.
void signal_earlier_release(const std::string& folder, RunRequest request);

}  // namespace tpurun
