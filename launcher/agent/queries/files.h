// What tpurun asks about a host's files outside an attempt. Every call blocks, and most change the current
// folder.
#pragma once

#include "launcher/protocol/orders.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

// reading.cpp: a detached run's records, and the outputs.
FilesRead answer_query(const ReadFiles& order, const std::string& agent_path);
Listed answer_query(const ListFiles& order, const std::string& agent_path);

// stores.cpp
Report answer_query(const AskStore& order, const std::string& agent_path);
Report answer_query(const InspectStore& order, const std::string& agent_path);
Report answer_query(const CleanStore& order, const std::string& agent_path);
Report answer_query(const ListStored& order, const std::string& agent_path);

}  // namespace tpurun::agent
