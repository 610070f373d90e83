// What tpurun asks a host outside an attempt.
#pragma once

#include <map>

#include "base/file.h"
#include "launcher/agent/checkpoints/folder.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

// What tpurun asks about a host's files outside an attempt. Every call blocks, and most change the current
// folder.

// reading.cpp: a detached run's records, and the outputs.
FilesRead answer_query(const ReadFiles& order, const std::string& agent_path);
Listed answer_query(const ListFiles& order, const std::string& agent_path);

// stores.cpp
/// Throws std::system_error.
CheckpointFolder folder_at(const StorePlace& place, const Strings& exclude = {});
Report answer_query(const AskStore& order, const std::string& agent_path);
Report answer_query(const InspectStore& order, const std::string& agent_path);
Report answer_query(const CleanStore& order, const std::string& agent_path);
Report answer_query(const ListStored& order, const std::string& agent_path);

// What a run keeps on a host beyond its workers' lives, and removing it.

// Both are in tpurun's cache, which all releases share. Each entry's name is a run's id, a dot and more.
std::string spools_folder(const std::string& agent_path);
std::string claims_folder(const std::string& agent_path);
std::string compile_caches_folder(const std::string& agent_path);
std::string data_folder(const std::string& agent_path);
std::string setups_folder(const std::string& agent_path);
/// It holds only what live runs hold.
std::string queue_folder(const std::string& agent_path);

Removed answer_query(const RemoveRun& order, const std::string& agent_path);
/// The folders in which this host keeps other hosts' files for that run.
Strings list_copies(const std::string& run_id, const std::string& agent_path);
/// Returns whether all have gone.
bool remove_copies(const std::string& run_id, const std::string& agent_path);

// What on this host could stand in a job's way, and clearing away the part that is the user's own.

DeviceUse find_device_use();
/// `folder` is the work folder.
Surveyed survey_host(const std::string& folder);
void clear_away(const Clear& order);

// A host's queue: a folder with a file for each run that waits, and one more for the run that has the host.
// A file only counts while some agent holds it, so a dead run holds nothing.

class Tickets {
 public:
  explicit Tickets(const std::string& agent_path);

  /// It blocks while another agent looks at the queue.
  QueueSeen hold(const HoldTickets& order);
  /// Keeps the host for as long as this agent lives, which may be longer than tpurun does.
  void keep_taken(const std::string& ticket);

 private:
  std::string folder_;
  std::map<std::string, Fd> held_;
};

}  // namespace tpurun::agent
