// What a host keeps of a run that nobody attends. A later tpurun must be able to read it.
//
//   output.N    the workers' output, in segments of which the newest two are kept
//   newest      the last segment's number
//   claim       the run's claim to its outputs, once the agent has gone
//   succeeded   on the chief, it is there if the attempt has
//   deserted    it is there if the host has lost the deputy, and has stopped its workers
//
// The chief also has the files of a run directory that the deputy writes: owner, events.jsonl, status.json
// and stacks.txt, and at the end `result`. The first few other hosts keep that one too.
#pragma once

#include "base/file.h"
#include "launcher/protocol/reports.h"

namespace tpurun::deputy {

inline constexpr const char* kNewestSegment = "/newest";
inline constexpr const char* kResult = "/result";
inline constexpr const char* kClaim = "/claim";
inline constexpr const char* kSucceeded = "/succeeded";
inline constexpr const char* kDeserted = "/deserted";
/// The hosts with a lower index keep the result.
inline constexpr size_t kResultKeepers = 4;
inline std::string segment_name(int64_t number) { return "/output." + std::to_string(number); }

class SpoolWriter {
 public:
  explicit SpoolWriter(std::string folder) : folder_(std::move(folder)) {}

  /// What does not fit on the disk is dropped, which the offsets of the rest show.
  void append(const Output& output);

 private:
  std::string folder_;
  Fd segment_;
  int64_t number_ = 0;
  off_t size_ = 0;
};

/// Takes the first record off `bytes`; nothing if it is incomplete.
std::optional<Output> take_spooled(std::string_view& bytes);

}  // namespace tpurun::deputy
