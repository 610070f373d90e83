// What a host keeps of a run that nobody attends. A later tpurun must be able to read it.
//
//   owner       it is held for as long as the host takes part in the round
//   output.N    the workers' output, in segments of which the newest two are kept
//   newest      the last segment's number
//   claim       the run's claim to its outputs, once the round is over and has left some to fetch
//   deserted    it is there if the host's lease has run out, so that it has stopped its workers
//   tasks       in a round that the hosts have begun, a line for each task: its number and service's name
//
// The chief's also has events.jsonl, and at the end `result`. The first few other hosts keep that one too.
//
// A voter has a folder of its own beside the spools of its rounds:
//
//   owner       it is held for as long as the voter takes part
//   ledger      a line "EPOCH NUMBER CHOSEN PROMISED", and the newest ledger that it has accepted
//   agent       the path of its program. It is removed when the voter resigns, but not by a reboot.
#pragma once

#include "launcher/record/journal.h"
#include "launcher/run/handover/voter.h"

namespace tpurun::detached {

inline constexpr const char* kNewestSegment = "/newest";
inline constexpr const char* kResult = "/result";
inline constexpr const char* kClaim = "/claim";
inline constexpr const char* kLeaseExpired = "/deserted";
inline constexpr const char* kTasks = "/tasks";
inline constexpr const char* kLedger = "/ledger";
inline constexpr const char* kVoterAgent = "/agent";
/// A voter's reply to `status`, if it hears no majority.
inline constexpr const char* kAlone = "alone";
/// `first` is the spool of the first round.
inline std::string spool_of_round(const std::string& first, size_t round) {
  return round == 0 ? first : first + "." + std::to_string(round);
}
inline std::string voter_folder(const std::string& first) { return first + ".steward"; }
/// Of those that tpurun reads in one piece.
inline constexpr int64_t kLargestFile = int64_t{15} << 20;
/// The hosts with a lower index keep the result.
inline constexpr size_t kResultCopies = 4;
inline std::string segment_name(int64_t number) { return "/output." + std::to_string(number); }

std::string encode_record(const run::PaxosRecord& record);
/// Its value is empty if the file is no record.
run::PaxosRecord decode_record(std::string_view file);

inline const run::LedgerCodec kLedgerCodec{encode_ledger, decode_ledger, decode_ending};

/// A record for this task has no bytes. Its offset is the second in which the records after it came.
inline constexpr TaskId kClockTask{INT32_MIN};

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
  std::time_t second_ = 0;
};

/// Takes the first record off `bytes`; nothing if it is incomplete.
std::optional<Output> take_spooled(std::string_view& bytes);

}  // namespace tpurun::detached
