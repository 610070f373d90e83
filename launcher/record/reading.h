// Finding runs again, and what their directories say of them.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "launcher/record/report.h"

namespace tpurun {

/// Their directories, the latest first.
Strings list_runs();
/// The directory of the run with this id, unique prefix or name; the latest run for an empty `wanted`.
/// Throws UsageError.
std::string find_run(const std::string& wanted);

RunFacts read_run_facts(const std::string& directory);
inline std::string run_id_of(const std::string& directory) { return read_run_facts(directory).id; }
/// A report's long lists stand at its end, so that a reader can leave them out.
enum class ReportPart : uint8_t { head, with_ranks, all };
/// An empty object if there is none.
nlohmann::ordered_json read_report(const std::string& directory, ReportPart part);
/// Nothing while the run has no report.
std::optional<Verdict> read_verdict(const std::string& directory);

struct LaunchedTasks {
  std::map<TaskId, TaskLabel> labels;
  TaskId chief{};
};

/// The tasks that a run has launched. Lines that cannot be read, such as a cut last one, are skipped.
LaunchedTasks read_launched_tasks(const std::string& directory);

}  // namespace tpurun
