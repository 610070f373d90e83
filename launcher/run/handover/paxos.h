// How the voters of a detached run agree on one value, the ledger, while hosts crash and the network
// splits.
//
// It is Paxos with a lasting leader. A candidate that a majority has promised to follow takes over the newest
// value that any of them has, and only a value that a majority has stored is acted on. No clock is needed for
// that to be safe. Like the other machines it has no socket or clock of its own.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"

namespace tpurun::run {

struct Stamp {
  uint64_t term = 0, version = 0;
  auto operator<=>(const Stamp&) const = default;
};

struct Word {
  enum class Kind : uint8_t { canvass, call, reply };
  Kind kind = Kind::reply;
  uint64_t term = 0;
  Stamp stamp;
  std::optional<std::string> value;  ///< Only where the other side may lack it.
  bool is_agreed = false;
  Time sent_at{};                  ///< A reply repeats that of the last word that it has heard.
  Duration unbacked_for = kNever;  ///< In a call: since the leader was last known to have a majority.
};

class Paxos {
 public:
  struct Letter {
    size_t to = 0;
    Word word;
  };

  /// A leader calls once every `beat`, and is given up after `timeout`.
  Paxos(size_t self, size_t count, Duration beat, Duration timeout, std::string value, Time now);

  void hear(size_t from, const Word& word, Time now);
  /// Returns when it must be called again.
  Time tick(Time now);
  /// Makes a follower reply at once, since its host has news.
  void speak_up();
  std::vector<Letter> take_letters();

  /// Only for the leader.
  void propose(std::string value, Time now);

  bool leads() const { return role_ == Role::leader; }
  bool follows() const { return role_ == Role::follower; }
  const std::string& value() const { return value_; }
  Stamp stamp() const { return stamp_; }
  /// Whether a majority is known to have stored `value`.
  bool is_agreed() const { return is_agreed_; }
  /// When this member was last known to be with a majority.
  Time backed_at() const { return backed_at_; }
  /// For the leader: when it last heard that member in its term, or else when the term began.
  Time heard_at(size_t member) const { return members_[member].heard_at; }
  bool is_present(size_t member, Time now) const;
  /// For the leader: whether every member that is present knows that `value` is agreed.
  bool do_all_know(Time now) const;

 private:
  enum class Role : uint8_t { follower, candidate, leader };
  struct Member {
    bool has_promised = false, knows_agreed = false;
    Stamp stamp;
    Time heard_at{}, echo = -kNever;
  };

  void follow(size_t leader, const Word& word, Time now);
  void hear_reply(size_t from, const Word& word, Time now);
  void stand(Time now);
  void count_votes(Time now);
  void call_all(Time now);
  void reply(size_t to, bool with_value);
  size_t majority() const { return (members_.size() / 2) + 1; }

  size_t self_;
  Duration beat_, timeout_;
  std::vector<Member> members_;
  Role role_ = Role::follower;
  uint64_t term_ = 0;  ///< The highest that it has promised to follow. Each belongs to one member.
  std::optional<size_t> leader_;
  std::string value_;
  Stamp stamp_;
  bool is_agreed_ = false;
  Time led_at_, next_call_{}, backed_at_, echo_{};
  std::vector<Letter> letters_;
};

}  // namespace tpurun::run
