// What a run keeps so that a later tpurun can take it up again: the file `detached` of its directory.
#pragma once

#include <map>

#include "launcher/record/report.h"

namespace tpurun {

/// How far a host's spool has been read.
struct SpoolCursor {
  std::string folder;
  int64_t segment = 0, offset = 0;
};

struct Detachment {
  RunFacts run;
  Strings arguments;  ///< tpurun's own.
  std::string folder, spec_text;
  std::vector<Finding> warnings;  ///< Those that no supervisor knows of.
  std::vector<int> outputs_written;
  Duration hook_time{};
  Duration origin{};  ///< When in the run this attempt began.

  bool is_handed_over = false;  ///< Otherwise the deputy only follows.
  Plan plan;                    ///< Only how to reach the hosts, and which TPU they are.
  std::vector<SpoolCursor> spools;
  int64_t events_read = 0;
  std::map<TaskId, int64_t> gaps;  ///< How far each log is behind its worker's own count.
  std::optional<Ending> result;    ///< Once the spools have been read to the end.
};

bool save_detachment(const std::string& directory, const Detachment& detachment);
/// Nothing if the run has none.
std::optional<Detachment> load_detachment(const std::string& directory);

/// The deputy's result, in a form that does not depend on tpurun's version.
std::string encode_ending(const Ending& ending);
std::optional<Ending> decode_ending(const std::string& bytes);

}  // namespace tpurun
