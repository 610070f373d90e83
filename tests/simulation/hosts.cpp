#include "tests/simulation/hosts.h"

#include <csignal>

#include "launcher/supervisor/arbiter.h"

namespace tpurun::simulation {
namespace {

constexpr int kResultCopies = 4;
constexpr Duration kBetweenDials = 2s;

template <class T>
std::optional<T> look_up(const std::vector<T>& stored, const std::string& index) {
  return index.empty() ? std::nullopt : std::optional(stored.at(std::stoul(index)));
}

template <class T>
std::string store(std::vector<T>& stored, T value) {
  stored.push_back(std::move(value));
  return std::to_string(stored.size() - 1);
}

}  // namespace

Hosts::Hosts(Teller& teller, Dice& dice)
    : codec{[this](const run::Ledger& ledger) { return store(ledgers_, ledger); },
            [this](const std::string& index) { return look_up(ledgers_, index); },
            [this](const std::string& index) { return look_up(endings_, index); }},
      teller_(teller),
      dice_(dice) {
  const int hosts = dice_.between(1, 5);
  for (int i = 0, all = hosts + dice_.between(0, 3); i < all; ++i) {
    names_.push_back("h" + std::to_string(i));
    (i < hosts ? plan.hosts : plan.spares).push_back({.name = names_.back()});
  }
  if (dice_.one_in(3)) plan.min_hosts = dice_.between(1, hosts);
  plan.restart = {.most = 20, .wait = 2min};
  plan.timeouts = {.host = 8s, .kill = Duration(dice_.between(0, 10'000))};
  plan.detach = true;
  leases_ = leases_of(plan);
  failures_ = dice_.between(0, 2);
  for (int i = dice_.between(1, 5); i > 0; --i) fault_steps_.insert(dice_.between(0, 80));

  const std::string ledger =
      codec.encode({{{0, Strings(names_.begin(), names_.begin() + hosts)}}, {}, !dice_.one_in(4)});
  machines_.resize(names_.size());
  for (size_t i = 0; i < machines_.size(); ++i) {
    machines_[i].drift = dice_.between(-10, 10);
    machines_[i].disk.value = ledger;
    start_voter(i, false);
    i < plan.hosts.size() ? begin(i, 0, plan) : machines_[i].voter->note_end("", false);
  }
}

void Hosts::start_voter(size_t host, bool rejoins) {
  Machine& machine = machines_[host];
  machine.voter =
      std::make_unique<run::Voter>(plan, names_, host, machine.disk, rejoins, codec, clock_of(host));
  machine.wake = {};
}

size_t Hosts::index_of(const std::string& name) const {
  return static_cast<size_t>(std::ranges::find(names_, name) - names_.begin());
}

bool Hosts::gets_through(size_t from, size_t to) const {
  const auto cut = cut_until_.find({from, to});
  return is_up(from) && is_up(to) && (cut == cut_until_.end() || now >= cut->second);
}

bool Hosts::has_workers() const {
  return std::ranges::any_of(machines_,
                             [](const Machine& each) { return each.part && each.part->has_workers; });
}

/// Faults come after a number of things have happened, so that they hit every step of a restart.
void Hosts::count_step(size_t host) {
  if (fault_steps_.contains(steps_++))
    post_.emplace(now, std::tuple(SIZE_MAX, dice_.one_in(2) ? host : dice_.below(machines_.size()),
                                  run::Voter::Message{}));
}

void Hosts::strike(size_t victim) {
  Machine& machine = machines_[victim];
  const bool lasts = dice_.one_in(6);
  is_damaged_ = is_damaged_ || lasts;
  const Time until = now + (lasts ? 100h : Duration(dice_.between(0, 40'000)));
  const int kind = dice_.between(0, 4);
  if (kind == 0) {
    machine.disk_mends_at = until;
  } else if (kind <= 2) {
    // A write that was under way may have reached the disk, or not.
    if (machine.writing && now >= machine.disk_mends_at && dice_.one_in(2)) machine.disk = *machine.writing;
    machine.boots_at = std::max(machine.boots_at, until + kTick);
    machine.voter.reset();
    machine.writing.reset();
    if (machine.part) machine.spools[machine.part->round].is_live = false;
    machine.part.reset();
  } else {
    std::vector<bool> is_inside;
    for (size_t i = 0; i <= machines_.size(); ++i) is_inside.push_back(i == victim || dice_.one_in(4));
    const int ways = dice_.between(1, 3);
    for (size_t a = 0; a < is_inside.size(); ++a) {
      for (size_t b = 0; b < is_inside.size(); ++b) {
        if (is_inside[a] != is_inside[b] && (ways == 3 || is_inside[a] == (ways == 1)))
          cut_until_[{a, b}] = until;
      }
    }
  }
}

void Hosts::live_for_a_tick() {
  now += kTick;
  while (!post_.empty() && post_.begin()->first <= now) {
    const auto [from, to, message] = std::move(post_.extract(post_.begin()).mapped());
    if (from == SIZE_MAX) strike(to);
    if (from == SIZE_MAX || !gets_through(from, to) || !machines_[to].voter) continue;
    machines_[to].voter->hear(from, message, clock_of(to));
    machines_[to].wake = {};
  }
  std::set<size_t> at_work;
  for (size_t i = 0; i < machines_.size(); ++i) {
    std::optional<Part>& part = machines_[i].part;
    if (part) live_agent(i, *part);
    if (machines_[i].voter) live_voter(i);
    if (part && part->has_workers && !part->is_frozen) at_work.insert(part->round);
  }
  teller_.check(at_work.size() <= 1, "one attempt at a time");
}

void Hosts::live_voter(size_t host) {
  Machine& machine = machines_[host];
  if (machine.writing && now >= machine.written_at) {
    const bool has_worked = now >= machine.disk_mends_at;
    if (has_worked) machine.disk = *machine.writing;
    if (machine.writing->is_chosen) note_chosen(ledgers_.at(std::stoul(machine.writing->value)));
    machine.writing.reset();
    machine.voter->note_write(has_worked, clock_of(host));
    machine.wake = {};
    count_step(host);
  }
  if (clock_of(host) < machine.wake) return;
  run::Voter::Actions actions = machine.voter->decide(clock_of(host));
  machine.wake = actions.wake;
  if (machine.voter->has_resigned()) machine.may_rejoin = false;
  if (actions.write) {
    machine.writing = std::move(actions.write);
    machine.written_at = now + Duration(dice_.between(0, dice_.one_in(20) ? 1'500 : 50));
  }
  for (auto& [to, message] : actions.messages) {
    Time& arrival = arrivals_[{host, to}];  // A connection keeps its order.
    arrival = std::max(arrival, now + Duration(dice_.between(1, dice_.one_in(8) ? 400 : 20)));
    post_.emplace(arrival, std::tuple(host, to, std::move(message)));
  }
  if (actions.begin) begin(host, actions.begin->round, actions.begin->plan);
  if (machine.part && actions.stops_workers) stop(host, *machine.part);
}

void Hosts::begin(size_t host, size_t round, const Plan& of_round) {
  const auto has_round = [&](const Machine& each) {
    return ledgers_.at(std::stoul(each.disk.value)).rounds.size() > round;
  };
  teller_.check(round == 0 || 2 * std::ranges::count_if(machines_, has_round) > std::ssize(machines_),
                "a round begins only once it is on most disks");
  teller_.check(!machines_[host].spools.contains(round), "a host takes part in a round once");
  Part& part = machines_[host].part.emplace(Part{round, {{leases_, clock_of(host)}}});
  // tpurun has started the first round's workers.
  part.has_workers = round == 0;
  machines_[host].spools[round].is_live = true;
  if (of_round.hosts[0].name != names_[host]) return;
  Replica& replica = replicas_[round];
  if (round == 0) replica.work_ends_at = Duration(dice_.between(200, 15'000));
  for (const Host& each : of_round.hosts)
    replica.ends.emplace(replica.members.emplace_back(index_of(each.name)), End{{leases_, clock_of(host)}});
}

void Hosts::stop(size_t host, Part& part) const {
  if (!part.ends_at) part.ends_at = clock_of(host) + (part.has_workers ? plan.timeouts.kill : 0ms);
}

/// Nothing is told of a hang-up, so an end only notices the silence that follows.
void Hosts::keep_link(size_t host, Part& part, Replica& replica) {
  const size_t chief = replica.members[0];
  End& far = replica.ends.at(host);
  const auto beat = [&](End& from, size_t sender, End& to, size_t receiver) {
    if (clock_of(sender) >= from.lease.hang_up_at()) from.connection = 0;
    if (from.connection == 0 || clock_of(sender) < from.beat_at) return;
    from.beat_at = clock_of(sender) + leases_.heartbeat;
    if (to.connection != from.connection || !gets_through(sender, receiver)) return;
    to.lease.hear(clock_of(receiver));
    to.others_clock = clock_of(sender);
    to.confirmed_at = std::max(to.confirmed_at, from.others_clock);
  };
  beat(part.end, host, far, chief);
  beat(far, chief, part.end, host);
  if (const int answered = std::exchange(part.ringing, 0); answered != 0 && gets_through(chief, host)) {
    part.end.connection = answered;
    part.end.lease.hear(clock_of(host));
  }
  const Duration pause = part.end.lease.was_heard() ? kBetweenDials : 0ms;
  if (part.end.connection != 0 || part.ends_at || clock_of(host) < part.dialled_at + pause) return;
  part.dialled_at = clock_of(host);
  if (!can_talk(host, chief)) return;
  part.end.lease.note_call(clock_of(host));
  if (clock_of(chief) >= far.lease.end()) return;
  far.connection = part.ringing = ++connections_;
  far.lease.hear(clock_of(chief));
}

void Hosts::live_agent(size_t host, Part& part) {
  Machine& machine = machines_[host];
  const Time own = clock_of(host);
  const auto found = replicas_.find(part.round);
  Replica* replica = found == replicas_.end() ? nullptr : &found->second;
  const size_t chief = replica != nullptr ? replica->members[0] : host;
  const std::optional<Part>& chiefs = machines_[chief].part;
  if (!chiefs || chiefs->round != part.round) replica = nullptr;
  bool is_told = false;
  if (replica != nullptr) {
    keep_link(host, part, *replica);
    is_told = part.end.connection != 0 && part.end.connection == replica->ends.at(host).connection &&
              gets_through(chief, host);
    if (is_told && replica->work_ends_at && !replica->ending && !part.ends_at) part.has_workers = true;
    if (is_told && part.is_to_stop) replica->is_to_stop = true;
    if (is_told && replica->ending) stop(host, part);
    if (host == chief) judge(*replica, part.round);
  }
  const run::Lease& lease = part.end.lease;
  if (!part.ends_at && (own >= lease.end() || (part.is_to_stop && own >= lease.hang_up_at()))) {
    part.has_parted = lease.has_parted(own);
    machine.spools[part.round].has_lease_expired = true;
    stop(host, part);
  }
  Time confirmed_at = part.end.confirmed_at;
  if (host == chief && replica != nullptr && replica->members.size() > 1) {
    confirmed_at = -kNever;
    for (const size_t other : replica->members | std::views::drop(1))
      confirmed_at = std::max(confirmed_at, replica->ends.at(other).confirmed_at);
  }
  part.is_frozen = plan.freezes() && own >= confirmed_at + leases_.running();
  if (part.is_frozen && part.ends_at) part.ends_at = own;
  if (own < part.ends_at.value_or(kNever)) return;
  part.has_workers = false;
  const bool has_result =
      is_told && replica->ending &&
      std::ranges::find(replica->members, host) - replica->members.begin() < kResultCopies;
  // The replica hands its result to the keepers once all have stopped, and then the chief's agent goes too.
  if (has_result && now < replica->stopped_at + (host == chief ? 2 * kTick : 0ms)) return;
  run::SpoolRecord& spool = machine.spools[part.round];
  spool = {false, spool.has_lease_expired, has_result ? replica->ending : std::nullopt};
  if (machine.voter)
    machine.voter->note_end(spool.result ? store(endings_, *spool.result) : "", part.has_parted);
  machine.part.reset();
  machine.wake = {};
  count_step(host);
}

Ending Hosts::failure(Outcome outcome, Problem kind, const std::string& host) const {
  return {Arbiter::settle(
      {.faults = {{outcome, {kind, std::nullopt, host, std::to_string(now.count())}, {.signal = SIGTERM}}}},
      1min)};
}

void Hosts::judge(Replica& replica, size_t round) {
  const size_t chief = replica.members[0];
  const auto is_linked = [&](size_t member) {
    const std::optional<Part>& part = machines_[member].part;
    return part && part->round == round && part->end.connection != 0 &&
           part->end.connection == replica.ends.at(member).connection && can_talk(member, chief);
  };
  if (std::optional<Ending>& ending = replica.ending) {
    // A host that is cut off before it has confirmed its stop gets a whole lease, as in the supervisor.
    for (const size_t member : replica.members) {
      const std::optional<Part>& part = machines_[member].part;
      if (now < replica.stopped_at && part && part->round == round && part->has_workers &&
          !is_linked(member) && !has(ending->summary.absent, names_[member]))
        ending->summary.unsafe_for = stopping_lease(plan);
    }
    return;
  }
  for (const auto& [member, end] : replica.ends) {
    if (end.lease.state(clock_of(chief)) != LinkState::lost) continue;
    replica.ending = failure(replica.work_ends_at ? Outcome::host_lost : Outcome::not_started,
                             Problem::host_lost, names_[member]);
    replica.ending->summary.absent = {names_[member]};
    if (replica.work_ends_at)
      replica.ending->summary.unsafe_for = end.lease.was_heard() ? parting_lease(plan) : stopping_lease(plan);
  }
  if (!replica.ending && replica.is_to_stop)
    replica.ending = failure(Outcome::interrupted, Problem::interrupted);
  if (!replica.ending && std::ranges::all_of(replica.members, is_linked)) {
    if (!replica.work_ends_at) replica.work_ends_at = now + Duration(dice_.between(200, 15'000));
    if (now < *replica.work_ends_at) return;
    has_trained = has_trained || failures_ <= 0;
    replica.ending = failures_-- > 0
                         ? failure(Outcome::failed, Problem::exit)
                         : Ending{Arbiter::settle({.workers = {{Rank{0}, Evidence::exited_0}}}, 1min)};
  }
  replica.stopped_at = now + (plan.timeouts.kill * 102 / 100) + (3 * kTick);
}

void Hosts::note_chosen(const run::Ledger& ledger) {
  for (size_t i = 0; i < ledger.rounds.size(); ++i) {
    const run::Round& round = ledger.rounds[i];
    teller_.check(seats_.try_emplace(i, round.seats).first->second == round.seats,
                  "all agree on a round's hosts");
    if (!round.ending) continue;
    const int status = round.ending->verdict.exit_code();
    teller_.check(statuses_.try_emplace(i, status).first->second == status, "one verdict for each attempt");
    teller_.check(status != 0 || i + 1 == ledger.rounds.size(), "only a failure is restarted");
  }
}

std::vector<std::optional<run::VoterRecord>> Hosts::read_voters(std::optional<RunRequest> request) {
  using enum run::VoterRecord::Life;
  std::vector<std::optional<run::VoterRecord>> records(machines_.size());
  for (size_t i = 0; i < machines_.size(); ++i) {
    if (!can_talk(i, machines_.size())) continue;
    Machine& machine = machines_[i];
    if (machine.voter && request)
      *request == RunRequest::resign ? machine.voter->resign() : machine.voter->note_stop();
    if (request == RunRequest::resign) machine.may_rejoin = false;
    // A voter that has resigned still finishes its write, and only then lets go.
    const bool is_live = machine.voter && (!machine.voter->has_resigned() || machine.writing);
    records[i] = {is_live              ? (machine.voter->is_alone(clock_of(i)) ? alone : backed)
                  : machine.may_rejoin ? down
                                       : resigned,
                  machine.disk};
  }
  return records;
}

std::vector<std::optional<run::SpoolRecord>> Hosts::read_spools(size_t round, const Plan& of_round,
                                                                bool stops) {
  std::vector<std::optional<run::SpoolRecord>> records;
  for (const Host& host : of_round.hosts) {
    Machine& machine = machines_[index_of(host.name)];
    const bool is_reached = can_talk(index_of(host.name), machines_.size());
    if (is_reached && stops && machine.part) machine.part->is_to_stop = true;
    const auto spool = machine.spools.find(round);
    records.push_back(
        !is_reached ? std::nullopt
                    : std::optional(spool != machine.spools.end() ? spool->second : run::SpoolRecord{}));
  }
  return records;
}

void Hosts::invite(size_t host) {
  if (!machines_[host].voter && machines_[host].may_rejoin) start_voter(host, true);
}

}  // namespace tpurun::simulation
