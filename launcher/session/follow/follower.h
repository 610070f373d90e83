// Following a detached run: copying what its hosts have kept into its directory, passing a stop on, and
// bringing back the voters whose hosts have rebooted.
#pragma once

#include "launcher/session/follow/detached_hosts.h"
#include "launcher/session/owner/run_record.h"

namespace tpurun {

/// Every call blocks, within a deadline, and may throw Interrupted.
class Follower {
 public:
  /// Returns whether the host has joined, or nothing if it may do so later.
  using Invite = std::function<std::optional<bool>(const Host&, const RejoinVoters&)>;

  Follower(Fleet& fleet, RunRecord& record, Invite invite = {});

  /// Catches up.
  run::Seen look();
  /// Once the journal has the attempt's ending: says whose logs are missing, and deletes what the hosts have
  /// kept.
  void finish();

 private:
  /// Where a host's spool can be read.
  struct Source {
    std::string host, folder;
    size_t writer = 0;  ///< Among the round's hosts.
  };

  run::VotersView look_at_voters();
  /// Goes through the rounds that are over. Returns whether there were any.
  bool pass_rounds(const run::Ledger& ledger);
  /// With `has_ended` it reads the logs to their ends.
  void catch_up(const std::vector<Source>& sources, bool has_ended);
  std::vector<Source> own_spools() const;
  /// Reads a round that is over, from the copies where need be.
  void read_to_end(const std::optional<Ending>& ending);
  void warn_of_missing_logs();
  void take_tasks(size_t host, std::string_view lines);
  /// Returns whether it has more.
  bool take_output(size_t host, const FilesRead& answer);
  void store(Output output, std::time_t second);
  void take_events(std::string_view lines);

  RunRecord& record_;
  Journal& journal_ = record_.journal;
  Invite invite_;
  DetachedHosts hosts_;
  Strings refused_;  ///< They could not join the voters again.
  bool dismisses_voters_ = false;
};

}  // namespace tpurun
