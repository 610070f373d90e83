// How a run stands, in the report's shape, and its fields in words.
#pragma once

#include "launcher/record/json.h"
#include "launcher/record/reading.h"

namespace tpurun {

/// The report, or as much of one as the journal has, and what the run still owes.
Json stored_status(const std::string& path, ReportPart part);
/// The same, but a run that is live is asked.
Json current_status(const std::string& path, ReportPart part);

// These are empty where the status lacks the field.
std::string text_of(const Json& json, const char* key);
std::string duration_of(const Json& json, const char* key);
std::string state_of(const Json& status);
std::string command_of(const Json& status, size_t width);
std::string hosts_of(const Json& status, size_t most);
std::string commit_of(const Json& status);
std::string age_of(const Json& status);
/// Without the wait in a queue.
std::string length_of(const Json& status);

}  // namespace tpurun
