// A voter stays on one host from a detached run's first attempt to its last. The voters choose a leader,
// which runs the controller and writes each of its steps into their ledger. Every voter does what the
// agreed ledger says of its own host. It is pure, like the machines that it is made of.
#pragma once

#include <functional>

#include "launcher/run/controller.h"
#include "launcher/run/handover/paxos.h"

namespace tpurun::run {

/// What a voter knows of its own host's part in a round.
struct HostView {
  size_t round = 0;            ///< The latest that it has dealt with.
  bool is_live = true;         ///< Its agent runs.
  bool has_parted = false;     ///< That has lost the replica, which has lost it too.
  std::optional<Stint> stint;  ///< As far as an agent that has lost the replica can tell.
  std::string result;          ///< How the round has ended, if this host has been told.
  bool is_told_to_stop = false;

  bool operator==(const HostView&) const = default;
};

class Voter {
 public:
  /// Ledgers and endings are stored in a form that this folder does not know.
  struct Codec {
    std::function<std::string(const Ledger&)> encode;
    std::function<std::optional<Ledger>(const std::string&)> decode;
    std::function<std::optional<Ending>(const std::string&)> decode_ending;
  };
  struct Message {
    Word word;
    HostView view;
  };
  struct Letter {
    size_t to = 0;
    Message message;
  };
  /// Start an agent for this round.
  struct Begin {
    size_t round = 0;
    Plan plan;
    size_t host = 0;  ///< This one, among the plan's.
    Time origin{};
    HostFiles unfetched;
  };
  struct Actions {
    std::vector<Letter> letters;
    std::optional<Begin> begin;
    bool stops_agent = false;  ///< The others may start without it.
    Time wake{};
  };

  /// `listed` has the hosts as the spec lists them, of which `members` have a voter. Times count from the
  /// run's beginning.
  Voter(Plan listed, Strings members, size_t self, std::string ledger, Codec codec, Time now);
  Voter(const Voter&) = delete;
  Voter& operator=(const Voter&) = delete;
  ~Voter() = default;

  void hear(size_t from, const Message& message, Time now);
  /// Its agent has exited.
  void note_end(std::string result, bool has_parted, std::optional<Stint> stint = {});
  void note_stop() { view_.is_told_to_stop = true; }
  /// So many voters have gone for good. Without a majority of the rest, it has nothing left to wait for.
  void note_gone(size_t count) { has_resigned_ = has_resigned_ || 2 * count >= members_.size(); }
  /// tpurun takes the run back.
  void resign() { has_resigned_ = true; }
  Actions decide(Time now);

  const Paxos& paxos() const { return paxos_; }
  /// No majority has been heard for so long that it has nothing to say of the run.
  bool is_alone(Time now) const { return now >= paxos_.backed_at() + lease_; }
  /// It takes no more part in the paxos, though its agent may go on.
  bool has_resigned() const { return has_resigned_; }

 private:
  void read_ledger();
  void obey_ledger(Actions& actions);
  void lead(Time now);
  /// Gives what came of the machine's step, if that is known yet.
  std::optional<Event> take_step(Time now);
  std::optional<Event> start_round(const Attempt& step, Time now);
  Seen look(Time now) const;
  void propose(Time now);
  Plan plan_of(const Round& round) const;
  std::vector<size_t> members_of(const Round& round) const;
  const HostView& view_of(size_t member) const { return member == self_ ? view_ : views_[member]; }

  Plan listed_;  ///< Without the hooks, which only tpurun can run.
  Strings members_;
  size_t self_;
  Codec codec_;
  Duration lease_;
  Paxos paxos_;
  Ledger ledger_;
  Stamp read_at_;
  HostView view_, view_told_;
  std::vector<HostView> views_;
  bool has_resigned_ = false, is_outnumbered_ = false;
  Time began_;

  // These are the leader's.
  uint64_t term_led_ = 0;
  Plan plan_;
  History history_;
  std::optional<Controller> machine_;
  Step step_;
  Time step_began_{};
  bool has_proposed_ = false, has_heard_stop_ = false;
};

}  // namespace tpurun::run
