// How the voters of a detached run agree on one value, the ledger, while hosts reboot and the network splits.
//
// It is Paxos with a lasting leader. A candidate that a majority has promised to follow takes over the newest
// value that any of them has, and a value is chosen once a majority has accepted it. A promise or an
// acceptance only counts once it is on its sender's disk. No clock is needed for that to be safe. Like the
// other state machines it has no socket, clock or file of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.h"

namespace tpurun::run {

struct Version {
  uint64_t epoch = 0, number = 0;
  auto operator<=>(const Version&) const = default;
};

/// What must outlast a reboot.
struct PaxosRecord {
  Version version;
  bool is_chosen = false;  ///< A majority is known to have accepted that version.
  uint64_t epoch = 0;      ///< The highest that it has promised to follow. Each belongs to one voter.
  std::string value;
};

/// Whether a voter's record is on its disk.
enum class Storage : uint8_t { done, pending, failed };

struct PaxosMessage {
  enum class Kind : uint8_t { prepare, accept, reply };
  Kind kind = Kind::reply;
  uint64_t epoch = 0;
  Version version;
  std::optional<std::string> value;  ///< Only where the other side may lack it.
  bool is_chosen = false;
  Storage storage = Storage::done;
  Time sent_at{};                  ///< A reply repeats that of the last message that it has heard.
  Duration unbacked_for = kNever;  ///< In an accept: since the leader was last known to have a majority.
};

class Paxos {
 public:
  /// A leader sends once every `heartbeat`, and is given up after `timeout`.
  Paxos(size_t self, size_t count, Duration heartbeat, Duration timeout, PaxosRecord stored, Time now);

  void hear(size_t from, const PaxosMessage& message, Time now);
  /// `written` is an earlier `record()`, of which the value does not matter.
  void note_write(const PaxosRecord& written, bool has_worked, Time now);
  /// Returns when it must be called again.
  Time tick(Time now);
  /// Makes a follower reply at once, since its host has news.
  void reply_now();
  /// Each with its recipient.
  std::vector<std::pair<size_t, PaxosMessage>> take_messages();
  /// Only for the leader.
  void propose(std::string value, Time now);

  bool leads() const { return role_ == Role::leader; }
  const PaxosRecord& record() const { return record_; }
  Storage storage() const;
  /// When this voter was last known to be with a majority.
  Time backed_at() const { return backed_at_; }

  // These are for the leader.
  /// When it last heard that voter in its epoch, or else when the epoch began.
  Time heard_at(size_t voter) const { return voters_[voter].heard_at; }
  bool is_present(size_t voter, Time now) const;
  bool can_store(size_t voter) const { return voters_[voter].storage != Storage::failed; }
  /// Whether every voter that is present knows that the value is chosen.
  bool do_all_know(Time now) const;

 private:
  enum class Role : uint8_t { follower, candidate, leader };
  struct Known {
    bool has_replied = false, has_promised = false, knows_chosen = false;
    Storage storage = Storage::pending;
    Version version;
    Time heard_at{};
    Time echo = -kNever;  ///< When the latest message that it has answered was sent.
  };

  void follow(size_t leader, const PaxosMessage& message, Time now);
  void hear_reply(size_t from, const PaxosMessage& message, Time now);
  void adopt(Version version, std::string value);
  void stand(Time now);
  void count_votes(Time now);
  void send_to_all(Time now);
  void reply(size_t to, bool with_value);
  ptrdiff_t majority() const { return (std::ssize(voters_) / 2) + 1; }

  size_t self_;
  Duration heartbeat_, timeout_;
  std::vector<Known> voters_;
  Role role_ = Role::follower;
  std::optional<size_t> leader_;
  PaxosRecord record_;
  uint64_t stored_epoch_ = record_.epoch;
  Version stored_version_ = record_.version;
  bool has_write_failed_ = false;
  Time led_at_, next_send_{}, backed_at_ = -kNever, echo_ = -kNever;
  std::vector<std::pair<size_t, PaxosMessage>> outbox_;
};

}  // namespace tpurun::run
