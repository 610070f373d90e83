// What `tpurun fetch` brings: the files of a run that is live or has ended, without disturbing it.
#pragma once

#include "launcher/record/journal.h"
#include "launcher/session/fetch/fetching.h"

namespace tpurun {

/// Gives what went wrong. Blocks; throws UsageError and Interrupted.
std::optional<Finding> collect_files(const std::string& run_directory, FetchOptions options, Fleet& fleet,
                                     const Say& say);

/// For a run whose end no supervisor has seen: adds what the hosts say that it has written, and those that do
/// not answer.
void list_written_files(Journal journal, Fleet& fleet, run::Fetch& order);

}  // namespace tpurun
