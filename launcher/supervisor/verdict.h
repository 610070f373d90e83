// How a job ended, and why.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun {

/// A cause or a warning.
struct Finding {
  Problem kind = Problem::none;
  std::optional<Rank> rank;
  std::string host;
  std::string message, hint;
  Strings evidence;  ///< Lines of a log or a stack.
  Strings notes;
  std::string
      deed;  ///< The message without the worker's name, so that two workers' failures can be compared.
};

/// A detached run stores these numbers, so new ones go last.
enum class Outcome : uint8_t {
  succeeded,
  failed,
  stalled,
  timed_out,
  host_lost,
  not_started,
  interrupted,
  preempted
};

namespace exit_status {
inline constexpr int kFailed = 1;
inline constexpr int kUsage = 2;
inline constexpr int kHostLost = 75;
inline constexpr int kTimedOut = 124;
inline constexpr int kNotStarted = 125;
}  // namespace exit_status

/// Only the arbiter makes a new one, and there is no default.
class Verdict {
 public:
  /// For reading one back that was made earlier and stored.
  static Verdict restore(Outcome outcome, int exit_code, std::optional<Finding> cause, Time at) {
    return {outcome, exit_code, std::move(cause), at};
  }

  Outcome outcome() const { return outcome_; }
  int exit_code() const { return exit_code_; }
  /// Nothing for a success.
  const std::optional<Finding>& cause() const { return cause_; }
  Problem kind() const { return cause_ ? cause_->kind : Problem::none; }
  /// Since its attempt began.
  Time at() const { return at_; }

 private:
  friend class Arbiter;
  Verdict(Outcome outcome, int exit_code, std::optional<Finding> cause, Time at)
      : outcome_(outcome), exit_code_(exit_code), cause_(std::move(cause)), at_(at) {}

  Outcome outcome_;
  int exit_code_;
  std::optional<Finding> cause_;
  Time at_;
};

/// What has become of the job's hosts, as their provider says.
struct HostFate {
  Problem kind = Problem::none;  ///< `preempted`, `maintenance`, `tpu_stopped` or `tpu_deleted`, if known.
  std::string message, hint;
  std::string host;         ///< If it is about one.
  bool is_unknown = false;  ///< The provider could not be asked.
};

inline Finding describe_unknown_fate(const HostFate& answer) {
  return {.kind = Problem::api_unreachable,
          .message = answer.message,
          .hint = "no host has had a notice of preemption, so the success stands"};
}

enum class RankState : uint8_t { succeeded, failed, stopped, lost, not_started };

struct RankSummary {
  Rank rank{};
  std::string host;
  RankState state = RankState::not_started;
  std::optional<Status> status;
  std::string device;                ///< Empty when unknown.
  std::optional<int> process_index;  ///< JAX's.
};

/// An attempt as it stands, whether or not it has ended.
struct Summary {
  std::vector<Finding> warnings;
  std::vector<RankSummary> ranks;
  std::vector<WrittenFiles> written;  ///< For each host.
  Duration unsafe_for{};              ///< So long, workers may still run on a host that is cut off.
  Strings silent_hosts;               ///< They were lost, and do not answer.
  Strings recovered;  ///< The names of earlier attempts' unfetched files that the hosts still had.
  Strings absent;     ///< The hosts that were lost or could not start, and the spares that were not ready.
  std::optional<Time> launched_at;  ///< The workers.
  Time useful_until{};              ///< What the workers did after that is lost.
  bool has_saved = false;           ///< It has made a new checkpoint.
  bool can_step_back = false;       ///< There is a checkpoint before the newest, of the same code.
  std::optional<CheckpointFacts> checkpoint, safe_checkpoint;  ///< The newest of each.
  std::optional<Time> stepped_at;                              ///< The first sign of a training step.
  std::optional<Time> faulted_at;  ///< When the fault struck, which may be long before it was noticed.
  std::vector<uint64_t> set_up;    ///< Each host's Prepared::set_up.
  bool is_uploaded = false;        ///< The bucket, if there is one, has the newest checkpoint.
};

struct Ending {
  Verdict verdict;
  Summary summary;
};

}  // namespace tpurun
