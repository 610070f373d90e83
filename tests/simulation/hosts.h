// The hosts of a detached run, in simulated time. The voters and the leases at both ends of a link are the
// real ones. The network, the disks, the clocks, the workers and the replica's verdict are modelled.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "launcher/run/handover/lease.h"
#include "launcher/run/handover/takeback.h"
#include "tests/simulation/stories.h"
#include "tests/support/dice.h"

namespace tpurun::simulation {

class Hosts {
 public:
  static constexpr Duration kTick = 100ms;

  Hosts(Teller& teller, Dice& dice);

  void live_for_a_tick();

  // What tpurun can do with those that it reaches.
  std::vector<std::optional<run::VoterRecord>> read_voters(std::optional<RunRequest> request);
  std::vector<std::optional<run::SpoolRecord>> read_spools(size_t round, const Plan& of_round, bool stops);
  void invite(size_t host);

  bool has_workers() const;
  /// Whether a fault has come that never ends.
  bool is_damaged() const { return is_damaged_; }

  Time now{};
  Plan plan;
  run::LedgerCodec codec;
  bool has_trained = false;

 private:
  /// One end of the connection between an agent and the replica.
  struct End {
    run::Lease lease;
    int connection = 0;  ///< 0 once it has hung up.
    Time beat_at{};
    Time others_clock = -kNever, confirmed_at = lease.began();  ///< As in Channel.
  };
  /// One host's part in one round. Its times are the host's own.
  struct Part {
    size_t round = 0;
    End end;
    Time dialled_at = -kNever;
    int ringing = 0;  ///< The replica has picked up, and its answer is on the way.
    bool has_workers = false, is_frozen = false, has_parted = false, is_to_stop = false;
    std::optional<Time> ends_at;  ///< Its workers ignore SIGTERM.
  };
  struct Replica {
    std::map<size_t, End> ends;
    std::vector<size_t> members;
    std::optional<Time> work_ends_at;
    std::optional<Ending> ending;
    Time stopped_at{};
    bool is_to_stop = false;
  };
  struct Machine {
    std::unique_ptr<run::Voter> voter;
    std::optional<Part> part;
    std::map<size_t, run::SpoolRecord> spools;
    run::PaxosRecord disk;
    std::optional<run::PaxosRecord> writing;
    Time wake{}, written_at{}, boots_at{}, disk_mends_at{};
    int drift = 0;  ///< In thousandths.
    bool may_rejoin = true;
  };

  Time clock_of(size_t host) const { return now + (now * machines_[host].drift / 1000); }
  bool is_up(size_t host) const { return host == machines_.size() || now >= machines_[host].boots_at; }
  /// The index after the hosts' is tpurun's machine.
  bool gets_through(size_t from, size_t to) const;
  bool can_talk(size_t a, size_t b) const { return gets_through(a, b) && gets_through(b, a); }
  size_t index_of(const std::string& name) const;

  void count_step(size_t host);
  void strike(size_t victim);
  void start_voter(size_t host, bool rejoins);
  void live_voter(size_t host);
  void begin(size_t host, size_t round, const Plan& of_round);
  void keep_link(size_t host, Part& part, Replica& replica);
  void live_agent(size_t host, Part& part);
  void stop(size_t host, Part& part) const;
  void judge(Replica& replica, size_t round);
  void note_chosen(const run::Ledger& ledger);
  Ending failure(Outcome outcome, Problem kind, const std::string& host = "") const;

  Teller& teller_;
  Dice& dice_;
  Leases leases_;
  Strings names_;
  std::vector<run::Ledger> ledgers_;  ///< What is stored of a ledger or an ending is its index.
  std::vector<Ending> endings_;
  std::vector<Machine> machines_;
  std::map<size_t, Replica> replicas_;
  std::multimap<Time, std::tuple<size_t, size_t, run::Voter::Message>> post_;
  std::map<std::pair<size_t, size_t>, Time> arrivals_, cut_until_;
  std::set<int> fault_steps_;
  int steps_ = 0, failures_ = 0, connections_ = 0;
  bool is_damaged_ = false;
  std::map<size_t, Strings> seats_;
  std::map<size_t, int> statuses_;
};

}  // namespace tpurun::simulation
