// What a run keeps on a host beyond its workers' lives, and removing it.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

// Both are in tpurun's cache, which all releases share. Each entry's name is a run's id, a dot and more.
std::string spools_folder(const std::string& agent_path);
std::string claims_folder(const std::string& agent_path);
/// It holds only what live runs hold.
std::string queue_folder(const std::string& agent_path);

Removed answer_query(const RemoveRun& order, const std::string& agent_path);
/// The folders in which this host keeps other hosts' files for that run.
Strings list_copies(const std::string& run_id, const std::string& agent_path);
/// Returns whether all have gone.
bool remove_copies(const std::string& run_id, const std::string& agent_path);

}  // namespace tpurun::agent
