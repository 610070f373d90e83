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

// Which host has a slow link, going by measurements between pairs of hosts.

struct PairMeasured {
  size_t from = 0, to = 0;
  int64_t bytes_per_second = 0, round_trip_microseconds = 0;
};

/// A slow partner slows a measurement too, so each figure is the host's best. It is 0 if there is none.
struct HostSpeed {
  int64_t sends = 0, receives = 0, round_trip_microseconds = 0;
};

/// Rounds of senders and receivers, in which no host appears twice. Each host meets its two neighbours.
std::vector<std::vector<PairMeasured>> pair_hosts(const std::vector<size_t>& hosts);
std::vector<HostSpeed> speeds_of(size_t hosts, const std::vector<PairMeasured>& measured);
HostProblems find_slow_links(const std::vector<HostSpeed>& speeds);
/// "940 Mbit/s".
std::string format_rate(int64_t bytes_per_second);

}  // namespace tpurun
