// The real voters of a detached run. Their agents, the replica of each round and the network are modelled.
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "launcher/protocol/leases.h"
#include "launcher/record/journal.h"
#include "launcher/run/handover/voter.h"
#include "launcher/supervisor/arbiter.h"
#include "tests/simulation/stories.h"
#include "tests/support/dice.h"

namespace tpurun::simulation {
namespace {

using run::Voter;

constexpr Duration kTick = 100ms;
constexpr int kResultCopies = 4;

/// One host's part in one round.
struct Part {
  size_t round = 0;
  Time began{};
  std::optional<Time> heard_replica;
  bool has_workers = false;
  std::optional<Time> ends_at;  ///< Its workers ignore SIGTERM.
  bool has_parted = false;
};

struct Replica {
  std::vector<size_t> members;
  Time began{};
  std::map<size_t, Time> heard;
  std::optional<Time> work_ends_at;
  std::optional<Ending> ending;
  Time stopped_at{}, goes_at{};
};

struct Box {
  std::unique_ptr<Voter> voter;
  Time wake{};
  bool is_down = false;
  int side = 0;  ///< Of a partition.
  std::optional<Part> part;
  run::Stamp checked;
};

class Unattended {
 public:
  Unattended(Teller& teller, uint64_t seed) : teller_(teller), dice_(seed) {
    const int hosts = dice_.between(1, 5);
    for (int i = 0, all = hosts + dice_.between(0, 3); i < all; ++i) {
      names_.push_back("h" + std::to_string(i));
      (i < hosts ? plan_.hosts : plan_.spares).push_back({.name = names_.back()});
    }
    if (dice_.one_in(3)) plan_.min_hosts = dice_.between(1, hosts);
    plan_.restart = {.most = 20, .wait = 1min};
    plan_.timeouts = {.host = 8s, .kill = Duration(dice_.between(0, 10'000))};
    plan_.detach = true;
    leases_ = leases_of(plan_);
    failures_ = dice_.between(0, 2);
    for (int i = dice_.between(0, 3); i > 0; --i) fault_steps_.insert(dice_.between(0, 40));

    const Strings seats(names_.begin(), names_.begin() + hosts);
    const std::string ledger = encode_ledger({{{0, seats}}, {}, true});
    boxes_.resize(names_.size());
    for (size_t i = 0; i < boxes_.size(); ++i) {
      boxes_[i].voter = std::make_unique<Voter>(
          plan_, names_, i, ledger, Voter::Codec{encode_ledger, decode_ledger, decode_ending}, now_);
      i < seats.size() ? begin(i, 0, plan_) : boxes_[i].voter->note_end("", false);
    }
  }

  void tell() {
    const auto is_over = [](const Box& box) {
      return box.is_down || (box.voter->has_resigned() && !box.part);
    };
    for (; !std::ranges::all_of(boxes_, is_over) && now_ < 1h && teller_.told.broken.empty(); now_ += kTick) {
      if (now_ >= heals_at_) {
        for (Box& box : boxes_) box.side = 0;
      }
      deliver_letters();
      std::set<size_t> at_work;
      for (size_t i = 0; i < boxes_.size(); ++i) {
        if (!boxes_[i].is_down) live(i);
        if (const auto& part = boxes_[i].part; part && part->has_workers) at_work.insert(part->round);
      }
      teller_.check(at_work.size() <= 1, "one attempt at a time");
    }
    ++teller_.told.runs;
    teller_.check(now_ < 1h, "every voter goes in the end");
    const auto left = static_cast<size_t>(std::ranges::count(boxes_, false, &Box::is_down));
    const bool must_succeed = !was_split_ && 2 * left > boxes_.size() && left >= plan_.fewest_hosts();
    teller_.check(!must_succeed || final_status_ == 0, "a majority with enough hosts sees the job through");
    teller_.check(final_status_ != 0 || has_trained_, "a failure never becomes 0");
  }

 private:
  bool can_talk(size_t a, size_t b) const {
    return !boxes_[a].is_down && !boxes_[b].is_down && boxes_[a].side == boxes_[b].side;
  }

  /// Faults come after a number of things have happened, so that they hit every step of a restart.
  void count_step(size_t host) {
    if (!fault_steps_.contains(steps_++)) return;
    Box& victim = boxes_[dice_.one_in(2) ? host : dice_.below(boxes_.size())];
    if (dice_.one_in(2)) {
      victim.is_down = true;
      victim.part.reset();
      return;
    }
    for (Box& box : boxes_) box.side = &box == &victim || dice_.one_in(3) ? dice_.between(1, 2) : 0;
    heals_at_ = now_ + Duration(dice_.one_in(4) ? 1'000'000 : dice_.between(0, 40'000));
    was_split_ = true;
  }

  void deliver_letters() {
    while (!post_.empty() && post_.begin()->first <= now_) {
      const auto [from, letter] = std::move(post_.extract(post_.begin()).mapped());
      if (!can_talk(from, letter.to)) continue;
      boxes_[letter.to].voter->hear(from, letter.message, now_);
      boxes_[letter.to].wake = now_;
    }
  }

  void begin(size_t host, size_t round, const Plan& plan) {
    boxes_[host].part = {round, now_};
    if (plan.hosts[0].name != names_[host]) return;
    Replica& replica = replicas_[round] = {.began = now_};
    for (const Host& each : plan.hosts)
      replica.members.push_back(static_cast<size_t>(std::ranges::find(names_, each.name) - names_.begin()));
  }

  void live(size_t host) {
    Box& box = boxes_[host];
    if (box.part) live_agent(host, *box.part);
    if (now_ < box.wake || box.is_down) return;
    Voter::Actions actions = box.voter->decide(now_);
    box.wake = actions.wake;
    for (Voter::Letter& letter : actions.letters) {
      Time& arrival = arrivals_[{host, letter.to}];  // A connection keeps its order.
      arrival = std::max(arrival, now_ + Duration(dice_.between(1, dice_.one_in(8) ? 400 : 20)));
      post_.emplace(arrival, std::pair(host, std::move(letter)));
    }
    if (actions.begin) begin(host, actions.begin->round, actions.begin->plan);
    if (box.part && actions.stops_agent) stop(*box.part);
    const run::Paxos& paxos = box.voter->paxos();
    if (paxos.is_agreed() && std::exchange(box.checked, paxos.stamp()) != paxos.stamp()) {
      check_ledger(decode_ledger(paxos.value()).value_or(run::Ledger{}));
      count_step(host);
    }
  }

  void stop(Part& part) const {
    if (!part.ends_at) part.ends_at = now_ + (part.has_workers ? plan_.timeouts.kill : 0ms);
  }

  void live_agent(size_t host, Part& part) {
    const auto found = replicas_.find(part.round);
    Replica* replica = found == replicas_.end() ? nullptr : &found->second;
    const size_t chief = replica != nullptr ? replica->members[0] : host;
    const std::optional<Part>& chiefs = boxes_[chief].part;
    const bool is_heard = replica != nullptr && chiefs && chiefs->round == part.round &&
                          can_talk(host, chief) && (!part.ends_at || replica->ending);
    // Each side has heard the other at some time within the last heartbeat.
    if (is_heard && dice_.one_in(4)) part.heard_replica = replica->heard[host] = now_;
    if (is_heard && replica->work_ends_at && !part.ends_at) part.has_workers = true;
    if (is_heard && replica->ending) stop(part);
    if (replica != nullptr && host == chief && !replica->ending && !part.ends_at) judge(*replica);
    if (replica != nullptr && host == chief && now_ < replica->stopped_at) await_stops(*replica, part.round);
    if (!part.ends_at && now_ >= (part.heard_replica ? *part.heard_replica + leases_.silence()
                                                     : part.began + leases_.handover())) {
      part.has_parted = part.heard_replica.has_value();
      stop(part);
    }
    if (now_ < part.ends_at.value_or(kNever)) return;
    part.has_workers = false;
    const bool has_result =
        replica != nullptr && replica->ending && (host == chief || is_heard) &&
        std::ranges::find(replica->members, host) - replica->members.begin() < kResultCopies;
    // The replica hands its result to the keepers once all have stopped, and then the chief's agent goes too.
    if (has_result && now_ < (host == chief ? replica->goes_at : replica->stopped_at)) return;
    boxes_[host].voter->note_end(has_result ? encode_ending(replica->ending.value_or(failure())) : "",
                                 part.has_parted);
    boxes_[host].part.reset();
    boxes_[host].wake = now_;
    count_step(host);
  }

  Ending failure(Outcome outcome = Outcome::failed, Problem kind = Problem::exit,
                 const std::string& host = "") const {
    return {Arbiter::settle({.faults = {{outcome, {kind, std::nullopt, host, std::to_string(now_.count())}}}},
                            1min)};
  }

  void judge(Replica& replica) {
    for (const size_t member : replica.members) {
      const auto heard = replica.heard.find(member);
      if (now_ < (heard != replica.heard.end() ? heard->second + leases_.silence()
                                               : replica.began + leases_.handover()))
        continue;
      replica.ending = failure(replica.work_ends_at ? Outcome::host_lost : Outcome::not_started,
                               Problem::host_lost, names_[member]);
      replica.ending->summary.absent = {names_[member]};
    }
    const auto is_heard = [&](size_t member) { return can_talk(member, replica.members[0]); };
    if (!replica.ending && !replica.work_ends_at && replica.heard.size() == replica.members.size())
      replica.work_ends_at = now_ + Duration(dice_.between(0, 15'000));
    if (!replica.ending && now_ >= replica.work_ends_at.value_or(kNever) &&
        std::ranges::all_of(replica.members, is_heard)) {
      has_trained_ = has_trained_ || failures_ <= 0;
      replica.ending = failures_-- > 0
                           ? failure()
                           : Ending{Arbiter::settle({.workers = {{Rank{0}, Evidence::exited_0}}}, 1min)};
    }
    if (!replica.ending) return;
    replica.stopped_at = now_ + plan_.timeouts.kill + 3 * kTick;
    replica.goes_at = replica.stopped_at + Duration(dice_.between(0, 2'000));
    if (replica.work_ends_at)
      replica.ending->summary.unsafe_for =
          replica.ending->summary.absent.empty() ? 0ms : parting_lease(plan_);
  }

  /// A host that is cut off before it has confirmed its stop gets a whole lease, as in stopping.cpp.
  void await_stops(Replica& replica, size_t round) const {
    if (!replica.ending) return;
    Summary& summary = replica.ending->summary;
    for (const size_t member : replica.members) {
      const std::optional<Part>& part = boxes_[member].part;
      if (part && part->round == round && part->has_workers && !can_talk(member, replica.members[0]) &&
          std::ranges::count(summary.absent, names_[member]) == 0)
        summary.unsafe_for = stopping_lease(plan_);
    }
  }

  void check_ledger(const run::Ledger& ledger) {
    for (size_t i = 0; i < ledger.rounds.size(); ++i) {
      const run::Round& round = ledger.rounds[i];
      teller_.check(seats_.try_emplace(i, round.seats).first->second == round.seats,
                    "all agree on a round's hosts");
      if (!round.ending) continue;
      const int status = round.ending->verdict.exit_code();
      teller_.check(statuses_.try_emplace(i, status).first->second == status, "one verdict for each attempt");
      teller_.check(status != 0 || i + 1 == ledger.rounds.size(), "only a failure is restarted");
    }
    if (!ledger.is_final) return;
    const int status = ledger.rounds.back().ending.value_or(failure()).verdict.exit_code();
    teller_.check(final_status_.value_or(status) == status && seats_.size() == ledger.rounds.size(),
                  "one verdict for the run");
    final_status_ = status;
  }

  Teller& teller_;
  Dice dice_;
  Plan plan_;
  Leases leases_;
  Strings names_;
  std::vector<Box> boxes_;
  std::map<size_t, Replica> replicas_;
  std::multimap<Time, std::pair<size_t, Voter::Letter>> post_;
  std::map<std::pair<size_t, size_t>, Time> arrivals_;
  std::set<int> fault_steps_;
  int steps_ = 0, failures_ = 0;
  Time now_{}, heals_at_ = kNever;
  bool was_split_ = false, has_trained_ = false;
  std::map<size_t, Strings> seats_;
  std::map<size_t, int> statuses_;
  std::optional<int> final_status_;
};

}  // namespace

void tell_unattended(Teller& teller, uint64_t seed) { Unattended(teller, seed).tell(); }

}  // namespace tpurun::simulation
