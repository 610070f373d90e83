// Where a run's files are kept, and how a run is found again.
#pragma once

#include <stdexcept>

#include "launcher/record/ownership.h"

namespace tpurun {

namespace run_file {
inline constexpr const char* kSpec = "/spec.json";
inline constexpr const char* kEvents = "/events.jsonl";
inline constexpr const char* kOutputIndex = "/output.index";
inline constexpr const char* kOutputTimes = "/output.times";
inline constexpr const char* kReport = "/report.json";
inline constexpr const char* kOwner = "/owner";
inline constexpr const char* kJournal = "/run.journal";
inline constexpr const char* kSnapshots = "/run.snapshots";
inline constexpr const char* kArrivals = "/run.arrivals";
inline constexpr const char* kMadeFiles = "/run.outputs";
inline constexpr const char* kDrafts = "/run.drafts";
inline constexpr const char* kViaResults = "/run.via-results";
inline constexpr const char* kCheckpoints = "/run.checkpoints";
inline constexpr const char* kWait = "/run.wait";  ///< Why a scheduler has not given the hosts yet.
/// It holds the user's own files, in a folder for each run that has used the directory.
inline constexpr const char* kReplaced = "/replaced";
}  // namespace run_file

/// Something that the user asked for cannot be done; the text says what and why.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class RunDirectory {
 public:
  /// Under the state folder unless a path is `chosen`. Throws UsageError if that path will not do. It makes
  /// up an `id` if none is given, or that is taken.
  RunDirectory(const std::string& job_name, const std::optional<std::string>& chosen, std::string id = {});

  /// An earlier run's; nothing while another tpurun owns it, unless that has passed its `lock` on.
  static std::optional<RunDirectory> reopen(const std::string& path, Fd lock = {});

  const std::string& id() const { return id_; }
  const std::string& path() const { return path_; }

  /// Deletes the run. A folder that the user chose keeps whatever else it holds. Throws std::system_error.
  void remove();

  /// Keeps disk space for the report, which is written when the logs may have taken all the rest.
  void reserve(size_t bytes);
  void release_reserve() { reserve_.reset(); }

  Ownership ownership;

 private:
  RunDirectory() = default;
  void take_over_chosen_path();

  std::string id_, path_;
  Fd lock_, reserve_;
};

std::string runs_folder();
/// A name as it stands in a run id, which is also a file name and a word in commands.
std::string id_stem(const std::string& name);
std::string new_run_id(const std::string& name);
/// A shell pattern for the ids of all runs of that name.
std::string id_pattern(const std::string& name);
/// Whether a folder that holds these names is a run's.
bool is_run_directory(const Strings& names);

}  // namespace tpurun
