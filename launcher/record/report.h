// report.json: how a run ended, for programs.
#pragma once

#include <ctime>

#include "launcher/supervisor/verdict.h"

namespace tpurun {

struct RunFacts {
  std::string id, name;
  std::time_t started = 0;
  Duration length{};
};

const char* outcome_name(Outcome outcome);
std::string rank_log_name(int rank);
std::string report_json(const RunFacts& run, const Summary& summary);

}  // namespace tpurun
