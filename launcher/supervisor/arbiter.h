// The one place where a verdict is made. Policies, hooks, fetching and following only bring it findings.
//
// It holds four invariants:
//   1. Success needs positive evidence for every worker.
//   2. Whatever is cut off in a success has been shown to be inert or stuck for good.
//   3. A job in which nothing moves has a deadline.
//   4. Workers that have all exited 0 are only overruled on hard evidence.
#pragma once

#include "launcher/supervisor/verdict.h"

namespace tpurun {

/// A reason why the job is no success.
struct Fault {
  Outcome outcome = Outcome::failed;
  Finding cause;
  Status status{.code =
                    exit_status::kFailed};  ///< Of the process that failed, or the signal that interrupted.
  std::optional<TaskId> culprit;
};

/// What shows that a worker's work is over.
enum class Evidence : uint8_t {
  none,
  exited_0,
  said_done,
  declared,    ///< The whole job was declared finished.
  mesh_signs,  ///< It has saved its work, and waits for peers that have finished.
};

/// Why nothing is lost by stopping a worker's processes.
enum class Rest : uint8_t {
  unknown,
  inert,
  stuck,
  idle,           ///< For `finish.linger`, with its work known to be over.
  serves_nobody,  ///< A parameter server, whose workers have all gone.
};

/// Where one worker stands.
struct Standing {
  Rank rank{};
  Evidence evidence = Evidence::none;
  std::optional<Rest> cut_off;  ///< Present if tpurun stops any of its processes.
  bool is_at_work = false;      ///< When it is stopped.
};

/// All that bears on the verdict.
struct Case {
  std::optional<Verdict> so_far;
  std::vector<Fault> faults;
  std::optional<HostFate> fate;
  /// Every worker, once all have gone and every check of their results has been made.
  std::vector<Standing> workers;
  /// When the job will have stood still for longer than any rule allows.
  Time last_deadline = kNever;
};

class Arbiter {
 public:
  /// Nothing while the job goes on.
  static std::optional<Verdict> weigh(const Case& facts, Time now);
  /// The same where a verdict is certain: the case has a fault, or a verdict so far.
  static Verdict settle(const Case& facts, Time now);
  /// Whether a job can be a success with a worker that stands so. A worker is only stopped if it can.
  static bool accepts(const Standing& worker);
  /// Whether a preemption could lie behind this verdict, so that the provider must be asked.
  static bool needs_fate(const Verdict& verdict);

 private:
  static Verdict condemn(const Fault& fault, Time now);
  static Verdict heed(const HostFate& fate, const Verdict& verdict);
};

// The faults that can end a run both within an attempt and between attempts.

inline Fault interruption_by(int signal, bool is_stop_request) {
  return {Outcome::interrupted,
          {.kind = Problem::interrupted,
           .message =
               is_stop_request ? "it was ended by `tpurun stop`" : "tpurun was sent " + signal_name(signal)},
          {.signal = signal}};
}

inline Fault job_timeout(const Timeouts& timeouts) {
  return {Outcome::timed_out,
          {.kind = Problem::job_timeout,
           .message = "the job reached its limit of " + format_duration(timeouts.job.value_or(kNever)),
           .hint = "raise `timeouts.job` if it needs longer"}};
}

}  // namespace tpurun
