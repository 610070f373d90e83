// The files that the spec names, compared with how they were before the attempt, so that no clock is trusted.
// It reads the disk, so only background jobs use it.
#pragma once

#include <unordered_set>

#include "launcher/agent/watch/output_history.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// What has cut the job's writing short.
struct Interruptions {
  std::set<std::string> stopped;  ///< The paths that were open for writing when tpurun stopped their writers.
  std::vector<Kill> kills;
  std::set<std::string> appended;  ///< Those that a writer has said it had opened for appending.
};

class DeclaredFiles {
 public:
  /// The current folder is the work folder. `lost_since` is when an attempt began that lost this host.
  /// `restored` are the paths to which a restore has brought files that this run has written.
  DeclaredFiles(const Prepare& order, const std::string& home, std::optional<int64_t> lost_since,
                const std::set<std::string>& restored);

  /// The names of the order's unfetched files that are still here.
  const Strings& recovered() const { return recovered_; }
  bool has_finish_file_changed() const { return !find_changes(finish_file_).files.empty(); }
  /// A routine look at the outputs.
  WrittenFiles look(const Interruptions& interruptions);
  /// Fills in the declared files' states and the list of the outputs. Returns who is writing what.
  Writers describe(const Interruptions& interruptions, Answer& answer);

 private:
  struct Declared {
    std::string pattern;
    bool fetch = false;
    std::unordered_set<uint64_t> before;  ///< Fingerprints.
  };
  struct Changes {
    WrittenFiles files;
    bool has_unchanged = false;
  };

  static Changes find_changes(const Declared& declared);
  Writers look_at_outputs(const Interruptions& interruptions, bool is_thorough, Answer& answer);

  std::vector<Declared> outputs_;
  Declared finish_file_;
  OutputHistory history_{monotonic_now()};
  Strings recovered_;
};

}  // namespace tpurun::agent
