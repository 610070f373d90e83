// A voter stays on one host from a detached run's first attempt to its last. The voters elect a leader, which
// runs the controller and writes each of its steps into their ledger. Every voter does what the chosen ledger
// says of its own host. It is pure, like the state machines that it is made of.
#pragma once

#include "launcher/run/controller.h"
#include "launcher/run/handover/paxos.h"

namespace tpurun::run {

/// What a voter knows of its own host's part in a round.
struct HostView {
  size_t round = 0;            ///< The latest that it has dealt with.
  bool is_live = true;         ///< Its part has not ended.
  bool has_parted = false;     ///< It has lost the replica, and the replica has lost it.
  std::optional<Stint> stint;  ///< As far as a host that has lost the replica can tell.
  std::string result;          ///< How the round has ended, if this host has been told.
  bool is_told_to_stop = false;

  bool operator==(const HostView&) const = default;
};

/// Ledgers and endings are stored in a form that this folder does not know.
struct LedgerCodec {
  std::function<std::string(const Ledger&)> encode;
  std::function<std::optional<Ledger>(const std::string&)> decode;
  std::function<std::optional<Ending>(const std::string&)> decode_ending;
};

class Voter : Pinned {
 public:
  struct Message {
    PaxosMessage paxos;
    HostView view;
  };
  /// Take part in this round.
  struct Begin {
    size_t round = 0;
    Plan plan;
    size_t host = 0;  ///< This one, among the plan's.
    Time origin{};
    HostFiles unfetched;
  };
  struct Actions {
    std::vector<std::pair<size_t, Message>> messages;
    std::optional<PaxosRecord> write;  ///< It is answered by `note_write`.
    std::optional<Begin> begin;
    bool stops_workers = false;  ///< The others may start without this host.
    Time wake{};
  };

  /// `listed` has the hosts as the spec lists them, of which `names` have a voter. A voter that `rejoins`
  /// after a reboot has no part in a round any more. Times count from the run's beginning.
  Voter(Plan listed, Strings names, size_t self, PaxosRecord stored, bool rejoins, LedgerCodec codec,
        Time now);
  ~Voter() = default;

  void hear(size_t from, const Message& message, Time now);
  void note_write(bool has_worked, Time now);
  /// Its host's part in the round has ended.
  void note_end(std::string result, bool has_parted, std::optional<Stint> stint = {});
  void note_stop() { view_.is_told_to_stop = true; }
  /// So many voters' hosts take no call. Without a majority of the rest, only tpurun can go on.
  void note_gone(size_t count) { has_resigned_ = has_resigned_ || 2 * count >= names_.size(); }
  /// tpurun takes the run back.
  void resign() { has_resigned_ = true; }
  Actions decide(Time now);

  /// No majority has been heard for so long that it has nothing to say of the run.
  bool is_alone(Time now) const { return now >= std::max(paxos_.backed_at(), began_) + lease_; }
  /// It votes no more, though its workers may go on.
  bool has_resigned() const { return has_resigned_; }

 private:
  void read_ledger();
  void obey_ledger(Actions& actions);
  void lead(Time now);
  /// Gives what came of the controller's step, if that is known yet.
  std::optional<Event> take_step(Time now);
  std::optional<Event> acquire(Time now);
  void propose_round(Time now);
  Seen look(Time now) const;
  void propose(Time now);
  Plan plan_of(const Round& round) const;
  std::vector<size_t> voters_of(const Round& round) const;
  const HostView& view_of(size_t voter) const { return voter == self_ ? view_ : views_[voter]; }
  bool is_told_to_stop() const;

  Plan listed_;
  Strings names_;
  size_t self_;
  LedgerCodec codec_;
  Leases leases_ = leases_of(listed_);
  Duration lease_ = leases_.silence() + leases_.slack();
  Paxos paxos_;
  std::optional<PaxosRecord> writing_;
  PaxosRecord written_;
  Time next_write_ = -kNever, began_;
  Ledger ledger_;
  Version ledger_version_;
  HostView view_, view_told_;
  std::vector<HostView> views_;
  bool has_resigned_ = false, is_outnumbered_ = false;

  // These are the leader's.
  uint64_t epoch_led_ = 0;
  Plan plan_;
  State state_;
  Roster roster_;  ///< Of the round that is about to begin.
  std::optional<Controller> controller_;
  Step step_;
  Time step_began_{};
  bool has_proposed_ = false;
};

}  // namespace tpurun::run
