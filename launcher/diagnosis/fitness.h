// Whether the hosts are fit for a job, from what their agents have found.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun {

struct HostProblem {
  size_t host = 0;
  Problem kind = Problem::none;
  std::string reason, hint;
  bool is_fatal = true;  ///< Otherwise the job may still work.
};
using HostProblems = std::vector<HostProblem>;
/// One for each host of the plan; null for those that have not answered.
using HostFacts = std::vector<const Prepared*>;

/// What `require` asks for and a host lacks, and whatever holds a TPU.
HostProblems find_unmet_requirements(const Plan& plan, const HostFacts& hosts);
/// The hosts whose version of a package is not that of most.
HostProblems find_odd_versions(const Plan& plan, const HostFacts& hosts, const std::string& package);
/// `skew` is how far the host's clock is ahead of this machine's.
HostProblems judge_survey(size_t host, const Surveyed& survey, const std::string& workdir, Duration skew);

std::string describe_line_ends(const std::string& script);
std::string mend_line_ends(const std::string& script);
/// Empty if it is not installed.
std::string version_of(const Prepared& host, const std::string& package);
/// "pid 12 of ana (python train.py)".
std::string describe(const ForeignProcess& process);

}  // namespace tpurun
