// Following a detached run: copying what its hosts have kept into its directory, and passing requests on.
#pragma once

#include "launcher/run/steps.h"
#include "launcher/session/run_record.h"
#include "launcher/session/visit.h"

namespace tpurun {

/// Every call blocks, within a deadline, and may throw Interrupted.
class Follower {
 public:
  Follower(RunRecord& record, AgentImage agent);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower() { save_detachment(record_.directory.path(), record_.state); }

  /// Catches up. A `signal` other than 0 goes to the deputy.
  run::Seen look(int signal = 0);
  /// Once the run has ended: says whose logs are missing, keeps `ending` here, and only then deletes what
  /// the hosts have kept.
  void finish(const Ending& ending);

 private:
  /// Returns whether it has more.
  bool take_output(size_t host, const Peeked& answer);
  void store(Output output);
  void take_events(std::string_view lines);
  /// With `has_ended` it reads the logs to their ends.
  void catch_up(bool has_ended);

  RunRecord& record_;
  AgentImage agent_;
  std::unique_ptr<Visit> visit_;
};

/// Sends a request to a run's deputy, and gives the file that it writes in answer; nothing if the run has
/// ended. With no `file`, it only says whether the run is live. Throws std::runtime_error if the chief is
/// silent.
std::optional<std::string> ask_deputy(const RunState& run, AgentImage agent, int signal,
                                      const std::string& file);
/// Nothing if the chief cannot be asked.
std::optional<bool> is_deputy_live(const RunState& run, AgentImage agent);
/// How the run has ended, if a host says that it has.
std::optional<Ending> fetch_result(const RunState& run, AgentImage agent);

}  // namespace tpurun
