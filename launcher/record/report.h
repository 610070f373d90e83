// The files that tpurun writes for people and for other programs.
#pragma once

#include <ctime>

#include "launcher/record/made_files.h"
#include "launcher/record/output_store.h"
#include "launcher/run/history.h"
#include "launcher/supervisor/events.h"

namespace tpurun {

// report.json: how a run ended, for programs.

struct RunFacts {
  std::string id, name;
  std::time_t started = 0;
  Duration length{};
  int attempts = 1;
  std::vector<Verdict> earlier_attempts;
  Command command;
  Strings hosts;  ///< Of the latest attempt.
  GitState git;
  std::vector<run::Stint> stints;  ///< Of the earlier attempts.
  Time origin{};                   ///< When the latest began.
  std::vector<DataSet> data;
  Duration queued{};  ///< Before its first attempt.
  MadeFiles outputs;
};

void note_hosts(RunFacts& run, const Plan& plan);

const char* outcome_name(Outcome outcome);
std::string rank_log_name(Rank rank);
TaskLabel worker_label(Rank rank, const std::string& host);
/// `service` is empty for a worker. `index` is the host's.
TaskLabel task_label(TaskId task, const std::string& service, size_t index, const std::string& host);
/// Without a verdict, the outcome is `running`.
std::string report_json(const RunFacts& run, const std::optional<Verdict>& verdict, const Summary& summary);
/// The reply to `status`, which has the report's shape, or to `stacks`.
std::string describe_live_status(const RunFacts& run, const LiveStatus& live, const Summary& summary);

// A run's result in the forms that CI systems show.

/// A test case for the job, which carries the cause, and one for each rank.
std::string junit_xml(const RunFacts& run, const Ending& ending);

/// Workflow commands for GitHub Actions: an error for the cause, and the warnings.
std::string github_annotations(const RunFacts& run, const Ending& ending);

// spec.json: the spec as it was resolved. Forwarded variables appear by name alone.

std::string stored_plan_json(const Plan& plan);

}  // namespace tpurun
