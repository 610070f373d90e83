// The hosts of a detached run, as tpurun reads their records and sends them requests. Every call blocks,
// within a deadline, and may throw Interrupted.
#pragma once

#include "launcher/record/journal.h"
#include "launcher/run/handover/takeback.h"
#include "launcher/session/hosts/host_group.h"

namespace tpurun {

class DetachedHosts {
 public:
  using Answers = std::vector<std::optional<FilesRead>>;

  /// `journal` must outlive it. Once some host has answered, the others' logins get `login_timeout` more.
  DetachedHosts(Fleet& fleet, Journal& journal, Duration login_timeout);

  /// `order_for` gets the index of each of `names`.
  Answers ask(const Strings& names, const HostGroup::OrderFor& order_for);
  bool is_reached(const std::string& name) { return hosts_.reached(index_.at(name)); }
  std::string trouble(const std::string& name);
  /// Gives these hosts the time for a login, if they are about to have one.
  void await_logins(const Strings& names);
  void skip_silent();

  /// Each voter is sent the request first. Those that are `refused` count as resigned.
  std::vector<std::optional<run::VoterRecord>> read_voters(std::optional<RunRequest> request,
                                                           const Strings& refused = {});
  /// The same for the hosts of the journal's round.
  std::vector<std::optional<run::SpoolRecord>> read_spools(std::optional<RunRequest> request);
  /// Makes the journal's hosts and spools those of that round.
  void enter_round(const run::Ledger& ledger, size_t round);
  Strings voter_names() const {
    return mapped(journal_.voters, [](const VoterPlace& each) { return each.host.name; });
  }

 private:
  Fleet& fleet_;
  Journal& journal_;
  std::map<std::string, size_t> index_;
  HostGroup hosts_;
};

/// A look at a run that changes nothing in its directory, and so needs no ownership.
struct Glance {
  run::Seen seen;
  std::optional<std::string> reply;
};
/// `journal` becomes what it is in the latest round. The request goes to the replica.
Glance glance_at(Fleet& fleet, Journal& journal, std::optional<RunRequest> request = {});

}  // namespace tpurun
