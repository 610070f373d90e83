#include "launcher/run/handover/paxos.h"

#include <algorithm>
#include <utility>

namespace tpurun::run {

using Kind = PaxosMessage::Kind;

Paxos::Paxos(size_t self, size_t count, Duration heartbeat, Duration timeout, PaxosRecord stored, Time now)
    : self_(self),
      heartbeat_(heartbeat),
      timeout_(timeout),
      voters_(count),
      record_(std::move(stored)),
      // One that has rebooted first listens for a leader.
      led_at_(record_.epoch == 0 ? now - timeout : now) {}

std::vector<std::pair<size_t, PaxosMessage>> Paxos::take_messages() { return std::exchange(outbox_, {}); }

Storage Paxos::storage() const {
  if (stored_epoch_ == record_.epoch && stored_version_ == record_.version) return Storage::done;
  return has_write_failed_ ? Storage::failed : Storage::pending;
}

void Paxos::note_write(const PaxosRecord& written, bool has_worked, Time now) {
  has_write_failed_ = !has_worked;
  if (!has_worked) return;
  stored_epoch_ = written.epoch;
  stored_version_ = written.version;
  if (role_ == Role::follower) return reply_now();
  if (role_ == Role::candidate) next_send_ = now;
  count_votes(now);
}

bool Paxos::is_present(size_t voter, Time now) const {
  return voter == self_ || (voters_[voter].has_replied && now < voters_[voter].heard_at + timeout_);
}

bool Paxos::do_all_know(Time now) const {
  for (size_t i = 0; i < voters_.size(); ++i) {
    const bool knows = voters_[i].version == record_.version && voters_[i].knows_chosen;
    if (i != self_ && is_present(i, now) && !knows) return false;
  }
  return record_.is_chosen;
}

void Paxos::reply(size_t to, bool with_value) {
  outbox_.push_back(
      {to,
       {Kind::reply, record_.epoch, record_.version, with_value ? std::optional(record_.value) : std::nullopt,
        record_.is_chosen, storage(), echo_}});
}

void Paxos::reply_now() {
  if (role_ == Role::follower && leader_) reply(*leader_, record_.version.epoch != record_.epoch);
}

void Paxos::hear(size_t from, const PaxosMessage& message, Time now) {
  if (message.kind == Kind::reply) return hear_reply(from, message, now);
  if (message.epoch < record_.epoch) return reply(from, false);
  // A voter that has been cut off must not unseat a leader whom the others still hear.
  const bool hears_other_leader =
      leader_ && leader_ != from && record_.version.epoch == record_.epoch && now < led_at_ + timeout_ / 2;
  if (message.kind == Kind::accept || (!leads() && !hears_other_leader)) follow(from, message, now);
}

void Paxos::adopt(Version version, std::string value) {
  record_ = {version, false, record_.epoch, std::move(value)};
}

void Paxos::follow(size_t leader, const PaxosMessage& message, Time now) {
  role_ = Role::follower;
  leader_ = leader;
  record_.epoch = message.epoch;
  led_at_ = now;
  echo_ = message.sent_at;
  if (message.kind == Kind::accept) {
    if (message.value && message.version > record_.version) adopt(message.version, *message.value);
    if (message.version == record_.version && message.is_chosen) record_.is_chosen = true;
  }
  backed_at_ = std::max(backed_at_, now - message.unbacked_for);
  reply(leader, message.kind == Kind::prepare);
}

void Paxos::hear_reply(size_t from, const PaxosMessage& message, Time now) {
  if (message.epoch > record_.epoch) {
    record_.epoch = message.epoch;
    leader_.reset();
    echo_ = -kNever;
    // A leader's followers still wait for it, and so will elect it again at once.
    if (leads()) return stand(now);
    role_ = Role::follower;
    led_at_ = now;
  }
  if (role_ == Role::follower || message.epoch != record_.epoch) return;
  if (role_ == Role::candidate && message.version > record_.version) {
    if (!message.value) return;
    adopt(message.version, *message.value);
  }
  Known& voter = voters_[from];
  if (!voter.has_replied) next_send_ = now;
  voter = {true,
           voter.has_promised || message.storage == Storage::done,
           message.is_chosen,
           message.storage,
           message.version,
           now,
           message.storage == Storage::failed ? voter.echo : std::max(voter.echo, message.sent_at)};
  count_votes(now);
}

void Paxos::stand(Time now) {
  role_ = Role::candidate;
  leader_.reset();
  echo_ = -kNever;
  record_.epoch = ((record_.epoch / voters_.size() + 1) * voters_.size()) + self_;
  voters_.assign(voters_.size(), {.heard_at = now});
  led_at_ = next_send_ = now;
}

void Paxos::count_votes(Time now) {
  voters_[self_] = {true,
                    stored_epoch_ == record_.epoch,
                    record_.is_chosen,
                    storage(),
                    record_.version,
                    now,
                    storage() == Storage::failed ? -kNever : now};
  if (role_ == Role::candidate) {
    if (std::ranges::count(voters_, true, &Known::has_promised) < majority()) return;
    role_ = Role::leader;
    for (Known& voter : voters_) voter.heard_at = now;
    return propose(record_.value, now);
  }
  const auto has_accepted = [this](const Known& voter) {
    return voter.version == record_.version && voter.storage == Storage::done;
  };
  if (!record_.is_chosen && std::ranges::count_if(voters_, has_accepted) >= majority()) {
    record_.is_chosen = true;
    next_send_ = now;
  }
  std::vector<Time> echoes(voters_.size());
  std::ranges::transform(voters_, echoes.begin(), &Known::echo);
  const auto last_needed = echoes.begin() + majority() - 1;
  std::ranges::nth_element(echoes, last_needed, std::greater());
  backed_at_ = std::max(backed_at_, *last_needed);
}

void Paxos::propose(std::string value, Time now) {
  adopt({record_.epoch, record_.version.number + 1}, std::move(value));
  next_send_ = now;
  count_votes(now);
}

void Paxos::send_to_all(Time now) {
  next_send_ = now + heartbeat_;
  // Otherwise it could use the same epoch again after a reboot.
  if (stored_epoch_ != record_.epoch) return;
  for (size_t i = 0; i < voters_.size(); ++i) {
    if (i == self_) continue;
    PaxosMessage message{leads() ? Kind::accept : Kind::prepare,
                         record_.epoch,
                         record_.version,
                         std::nullopt,
                         record_.is_chosen,
                         storage(),
                         now};
    if (leads() && voters_[i].version != record_.version) message.value = record_.value;
    // A voter whose replies do not arrive must not take itself for part of the majority.
    if (leads() && is_present(i, now)) message.unbacked_for = now - backed_at_;
    outbox_.emplace_back(i, std::move(message));
  }
}

Time Paxos::tick(Time now) {
  if (leads()) count_votes(now);
  if (leads() && now >= std::max(backed_at_, led_at_) + timeout_) {
    role_ = Role::follower;
    led_at_ = now;
  }
  // They stand in the order of their numbers, so that two seldom do so at once.
  const auto turn = [this] { return led_at_ + timeout_ + heartbeat_ * static_cast<int64_t>(self_) / 4; };
  if (!leads() && now >= turn()) stand(now);
  if (role_ == Role::follower) return turn();
  if (now >= next_send_) send_to_all(now);
  return next_send_;
}

}  // namespace tpurun::run
