// Where a run's files are kept, and how a run is found again.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "base/file.h"

namespace tpurun {

namespace run_file {
inline constexpr const char* kSpec = "/spec.json";
inline constexpr const char* kEvents = "/events.jsonl";
inline constexpr const char* kOutputIndex = "/output.index";
inline constexpr const char* kReport = "/report.json";
}  // namespace run_file

/// Something that the user asked for cannot be done; the text says what and why.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class RunDirectory {
 public:
  /// Under the state folder unless a path is `chosen`. Throws UsageError if that path will not do.
  RunDirectory(const std::string& job_name, const std::optional<std::string>& chosen);

  const std::string& id() const { return id_; }
  const std::string& path() const { return path_; }

  /// Keeps disk space for the report, which is written when the logs may have taken all the rest.
  void reserve(size_t bytes);
  void release_reserve();

 private:
  void take_over_chosen_path();

  std::string id_, path_;
  Fd lock_, reserve_;
};

/// The directory of the run with this id, unique prefix or name; the latest run for an empty `wanted`.
/// Throws UsageError.
std::string find_run(const std::string& wanted);

}  // namespace tpurun
