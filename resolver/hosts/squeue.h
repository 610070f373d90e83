// What squeue prints of jobs, when it is asked in these formats.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tpurun {

struct JobState {
  static constexpr const char* kFormat =
      "--Format=State:0|,NodeList:0|,StartTime:0|,PreemptTime:0|,Reason:0|";
  std::string state, reason, nodes, start;
  bool is_preempted = false;

  bool is_waiting() const { return state == "PENDING" || state == "CONFIGURING" || state == "SUSPENDED"; }
};
JobState read_job_state(std::string_view line);

struct ListedJob {
  static constexpr const char* kFormat = "--Format=JobID:0|,Comment:0|,State:0|,NodeList:0|";
  std::string id, comment, state, nodes;
};
/// Those whose comment starts with `mark`.
std::vector<ListedJob> read_jobs(std::string_view lines, std::string_view mark);

}  // namespace tpurun
