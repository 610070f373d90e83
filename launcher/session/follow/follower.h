// Following a detached run: copying what its hosts have kept into its directory, and passing requests on.
#pragma once

#include <map>

#include "launcher/run/steps.h"
#include "launcher/session/follow/voters.h"
#include "launcher/session/owner/run_record.h"

namespace tpurun {

/// Every call blocks, within a deadline, and may throw Interrupted.
class Follower {
 public:
  Follower(RunRecord& record, AgentImages agent);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower() { save_detachment(record_.directory.path(), record_.state); }

  /// Catches up. A `signal` other than 0 goes to the replica.
  run::Seen look(int signal = 0);
  /// Once the run has ended: says whose logs are missing, keeps `ending` here, and only then deletes what
  /// the hosts have kept.
  void finish(const Ending& ending);

 private:
  using Answers = std::vector<std::optional<FilesRead>>;

  /// Logs in again. The voters that were absent from the last round are only tried `with_absent`.
  void visit(bool with_absent);
  /// `order_for` gets the index of each of `names`.
  Answers ask(const Strings& names, const Visit::OrderFor& order_for);
  /// The same for the hosts of the current round.
  Answers ask(const Visit::OrderFor& order_for) { return ask(record_.state.run.hosts, order_for); }
  bool is_reached(const std::string& name) const;
  run::Seen look_at_round(int signal);
  VotersView look_at_voters(int signal);
  /// Goes through the rounds that are over. Returns whether there were any.
  bool pass_rounds(const run::Ledger& ledger);
  void warn_of_missing_logs();

  void take_tasks(size_t host, std::string_view lines);
  /// Returns whether it has more.
  bool take_output(size_t host, const FilesRead& answer);
  void store(Output output);
  void take_events(std::string_view lines);
  /// With `has_ended` it reads the logs to their ends.
  void catch_up(bool has_ended);

  RunRecord& record_;
  AgentImages agent_;
  Plan visited_;
  std::map<std::string, size_t> visited_index_;
  Time visited_at_{};
  std::unique_ptr<Visit> visit_;
  bool dismisses_voters_ = false;
};

}  // namespace tpurun
