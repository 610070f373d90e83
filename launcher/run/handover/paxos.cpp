#include "launcher/run/handover/paxos.h"

#include <algorithm>
#include <utility>

namespace tpurun::run {

using Kind = Word::Kind;

Paxos::Paxos(size_t self, size_t count, Duration beat, Duration timeout, std::string value, Time now)
    : self_(self),
      beat_(beat),
      timeout_(timeout),
      members_(count),
      value_(std::move(value)),
      led_at_(now - timeout),
      backed_at_(now) {}

std::vector<Paxos::Letter> Paxos::take_letters() { return std::exchange(letters_, {}); }

bool Paxos::is_present(size_t member, Time now) const {
  return member == self_ || (members_[member].has_promised && now < members_[member].heard_at + timeout_);
}

bool Paxos::do_all_know(Time now) const {
  for (size_t i = 0; i < members_.size(); ++i) {
    if (i != self_ && is_present(i, now) && (members_[i].stamp != stamp_ || !members_[i].knows_agreed))
      return false;
  }
  return is_agreed_;
}

void Paxos::reply(size_t to, bool with_value) {
  letters_.push_back(
      {to,
       {Kind::reply, term_, stamp_, with_value ? std::optional(value_) : std::nullopt, is_agreed_, echo_}});
}

void Paxos::speak_up() {
  if (follows() && leader_) reply(*leader_, stamp_.term != term_);
}

void Paxos::hear(size_t from, const Word& word, Time now) {
  if (word.kind == Kind::reply) return hear_reply(from, word, now);
  if (word.term < term_) return reply(from, false);
  // A member that has been cut off must not unseat a leader whom the others still hear.
  const bool is_led =
      leads() || (leader_ && leader_ != from && stamp_.term == term_ && now < led_at_ + timeout_ / 2);
  if (word.kind == Kind::call || !is_led) follow(from, word, now);
}

void Paxos::follow(size_t leader, const Word& word, Time now) {
  role_ = Role::follower;
  leader_ = leader;
  term_ = word.term;
  led_at_ = now;
  echo_ = word.sent_at;
  if (word.kind == Kind::call && word.value && word.stamp > stamp_) {
    value_ = *word.value;
    stamp_ = word.stamp;
    is_agreed_ = false;
  }
  if (word.kind == Kind::call && word.stamp == stamp_) is_agreed_ = is_agreed_ || word.is_agreed;
  backed_at_ = std::max(backed_at_, now - word.unbacked_for);
  reply(leader, word.kind == Kind::canvass);
}

void Paxos::hear_reply(size_t from, const Word& word, Time now) {
  if (word.term > term_) {
    // The members still wait for this one, and so will choose it again at once.
    term_ = word.term;
    leader_.reset();
    if (leads()) return stand(now);
    role_ = Role::follower;
    led_at_ = now;
  }
  if (follows() || word.term != term_ || term_ % members_.size() != self_) return;
  if (role_ == Role::candidate && word.stamp > stamp_) {
    if (!word.value) return;
    value_ = *word.value;
    stamp_ = word.stamp;
    is_agreed_ = false;
  }
  Member& member = members_[from];
  const bool is_newcomer = !member.has_promised;
  member = {true, word.is_agreed, word.stamp, now, std::max(member.echo, word.sent_at)};
  if (is_newcomer) next_call_ = now;
  count_votes(now);
}

void Paxos::stand(Time now) {
  role_ = Role::candidate;
  leader_.reset();
  term_ = ((term_ / members_.size() + 1) * members_.size()) + self_;
  members_.assign(members_.size(), {.heard_at = now});
  members_[self_].has_promised = true;
  led_at_ = next_call_ = now;
  count_votes(now);
}

void Paxos::count_votes(Time now) {
  if (role_ == Role::candidate) {
    if (std::cmp_less(std::ranges::count(members_, true, &Member::has_promised), majority())) return;
    role_ = Role::leader;
    for (Member& member : members_) member.heard_at = now;
    return propose(value_, now);
  }
  members_[self_] = {true, is_agreed_, stamp_, now, now};
  if (!is_agreed_ &&
      std::cmp_greater_equal(std::ranges::count(members_, stamp_, &Member::stamp), majority())) {
    is_agreed_ = true;
    next_call_ = now;
  }
  std::vector<Time> echoes;
  echoes.reserve(members_.size());
  for (const Member& member : members_) echoes.push_back(member.echo);
  const auto last_needed = echoes.begin() + static_cast<ptrdiff_t>(majority()) - 1;
  std::ranges::nth_element(echoes, last_needed, std::greater());
  backed_at_ = std::max(backed_at_, *last_needed);
}

void Paxos::propose(std::string value, Time now) {
  value_ = std::move(value);
  stamp_ = {term_, stamp_.version + 1};
  is_agreed_ = false;
  next_call_ = now;
  count_votes(now);
}

void Paxos::call_all(Time now) {
  next_call_ = now + beat_;
  for (size_t i = 0; i < members_.size(); ++i) {
    if (i == self_) continue;
    Word word{leads() ? Kind::call : Kind::canvass, term_, stamp_, std::nullopt, is_agreed_, now};
    if (leads() && members_[i].stamp != stamp_) word.value = value_;
    // A member that is not heard must not think that it is.
    if (leads() && is_present(i, now)) word.unbacked_for = now - backed_at_;
    letters_.push_back({i, std::move(word)});
  }
}

Time Paxos::tick(Time now) {
  if (leads()) count_votes(now);
  if (leads() && now >= std::max(backed_at_, led_at_) + timeout_) {
    role_ = Role::follower;
    led_at_ = now;
  }
  // They stand in the order of their numbers, so that two seldom do so at once.
  const auto turn = [this] { return led_at_ + timeout_ + beat_ * static_cast<int64_t>(self_) / 4; };
  if (!leads() && now >= turn()) stand(now);
  if (follows()) return turn();
  if (now >= next_call_) call_all(now);
  return next_call_;
}

}  // namespace tpurun::run
