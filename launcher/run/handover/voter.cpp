#include "launcher/run/handover/voter.h"

#include <set>
#include <stdexcept>

namespace tpurun::run {
namespace {

/// A host that has had its provider's notice still answers, but takes no workers.
Strings doomed_in(const Round& round) {
  if (!round.ending) return {};
  const Problem kind = round.ending->verdict.kind();
  if (kind != Problem::preempted && kind != Problem::maintenance) return {};
  Strings doomed = round.ending->summary.absent;
  std::erase_if(doomed, [&](const std::string& name) { return !has(round.seats, name); });
  return doomed;
}

Strings all_but(const Plan& listed, const std::set<std::string>& names) {
  Strings others;
  for (size_t i = 0; i < listed.hosts.size() + listed.spares.size(); ++i) {
    if (!names.contains(listed.host_or_spare(i).name)) others.push_back(listed.host_or_spare(i).name);
  }
  return others;
}

bool is_same(const PaxosRecord& a, const PaxosRecord& b) {
  return a.version == b.version && a.epoch == b.epoch && a.is_chosen == b.is_chosen;
}

}  // namespace

Voter::Voter(Plan listed, Strings names, size_t self, PaxosRecord stored, bool rejoins, LedgerCodec codec,
             Time now)
    : listed_(std::move(listed)),
      names_(std::move(names)),
      self_(self),
      codec_(std::move(codec)),
      paxos_(self, names_.size(), leases_.heartbeat, leases_.slack(), std::move(stored), now),
      began_(now),
      views_(names_.size()) {
  listed_.continues_on_disconnect = true;
  read_ledger();
  is_outnumbered_ = 2 * voters_of(ledger_.rounds.front()).size() < names_.size();
  // A round is only begun once it is stored, so no later one has been.
  if (rejoins) view_ = {ledger_.rounds.size() - 1, false};
}

void Voter::read_ledger() {
  std::optional<Ledger> ledger = codec_.decode(paxos_.record().value);
  if (!ledger || ledger->rounds.empty()) throw std::runtime_error("the run's ledger cannot be read");
  ledger_ = *std::move(ledger);
  ledger_version_ = paxos_.record().version;
}

void Voter::hear(size_t from, const Message& message, Time now) {
  if (has_resigned_) return;
  if (message.paxos.kind == PaxosMessage::Kind::reply) views_.at(from) = message.view;
  paxos_.hear(from, message.paxos, now);
}

void Voter::note_write(bool has_worked, Time now) {
  const PaxosRecord record = std::exchange(writing_, std::nullopt).value_or(PaxosRecord{});
  if (has_worked) written_ = record;
  if (!has_worked) next_write_ = now + leases_.heartbeat;
  paxos_.note_write(record, has_worked, now);
}

void Voter::note_end(std::string result, bool has_parted, std::optional<Stint> stint) {
  view_ = {view_.round, false, has_parted, stint, std::move(result), view_.is_told_to_stop};
}

std::vector<size_t> Voter::voters_of(const Round& round) const {
  std::vector<size_t> indices;
  for (const std::string& name : round.seats) {
    if (const auto voter = std::ranges::find(names_, name); voter != names_.end())
      indices.push_back(static_cast<size_t>(voter - names_.begin()));
  }
  return indices;
}

Plan Voter::plan_of(const Round& round) const {
  Plan plan = seat_hosts(listed_, {round.seats, all_but(listed_, {round.seats.begin(), round.seats.end()})});
  for (Host& spare : plan.spares) spare.is_absent = has(ledger_.history.roster.absent, spare.name);
  return plan;
}

void Voter::obey_ledger(Actions& actions) {
  const size_t latest = ledger_.rounds.size() - 1;
  if (latest == view_.round || view_.is_live) return;
  const Round& round = ledger_.rounds.back();
  const std::vector<size_t> seated = voters_of(round);
  const auto own = std::ranges::find(seated, self_);
  view_ = {latest, own != seated.end() && !round.ending, false, {}, "", view_.is_told_to_stop};
  if (!view_.is_live) return;

  is_outnumbered_ = 2 * seated.size() < names_.size();
  Plan plan = plan_of(round);
  plan.attempt = round.attempt;
  ledger_.history.inform(plan);
  plan.has_code = true;
  plan.detach = false;
  actions.begin = {latest, std::move(plan), static_cast<size_t>(own - seated.begin()), round.origin,
                   ledger_.history.unfetched};
}

Voter::Actions Voter::decide(Time now) {
  Actions actions{.wake = now + leases_.heartbeat};
  const PaxosRecord& record = paxos_.record();
  if (!has_resigned_) {
    paxos_.tick(now);
    if (record.version != ledger_version_) read_ledger();
    paxos_.leads() ? lead(now) : controller_.reset();
    const bool is_backed = paxos_.backed_at() >= began_ && !is_alone(now);
    if (record.is_chosen && paxos_.storage() == Storage::done && is_backed) obey_ledger(actions);
    if (view_told_ != view_) paxos_.reply_now();
    view_told_ = view_;

    actions.wake = std::min(actions.wake, paxos_.tick(now));
    if (const auto* pause = controller_ ? std::get_if<Pause>(&step_) : nullptr)
      actions.wake = std::min(actions.wake, step_began_ + pause->length);
    for (auto& [to, message] : paxos_.take_messages()) {
      const bool is_reply = message.kind == PaxosMessage::Kind::reply;
      actions.messages.push_back({to, {std::move(message), is_reply ? view_ : HostView{}}});
    }
    if (!writing_ && !is_same(record, written_) && now >= next_write_) {
      actions.write = record;
      writing_ = {record.version, record.is_chosen, record.epoch};
    }

    const bool is_over =
        ledger_.is_final && !writing_ && (paxos_.leads() ? paxos_.do_all_know(now) : record.is_chosen);
    const Time last_try = ledger_.is_confirmed
                              ? std::max(paxos_.backed_at(), began_) + std::max(listed_.restart.wait, lease_)
                              : began_ + lease_;
    has_resigned_ = is_over || now >= last_try;
  }
  // A round on half of the hosts or more needs no such rule, since every majority then has a witness of its
  // end.
  actions.stops_workers = view_.is_live && is_outnumbered_ && is_alone(now);
  return actions;
}

void Voter::propose(Time now) {
  paxos_.propose(codec_.encode(ledger_), now);
  ledger_version_ = paxos_.record().version;
  has_proposed_ = true;
}

void Voter::lead(Time now) {
  if (!ledger_.is_confirmed) {
    // Until every host of the job has lost tpurun, it may still be supervising the others.
    const auto is_present = [&](size_t voter) { return paxos_.is_present(voter, now); };
    ledger_.is_confirmed = all_of(voters_of(ledger_.rounds.front()), is_present);
    if (ledger_.is_confirmed) propose(now);
  }
  const auto begin = [&](Move move) {
    step_ = std::move(move.step);
    step_began_ = now;
    has_proposed_ = false;
  };
  while (paxos_.record().is_chosen && ledger_.is_confirmed && !ledger_.is_final) {
    if (!controller_ || epoch_led_ != paxos_.record().epoch) {
      epoch_led_ = paxos_.record().epoch;
      const Round& round = ledger_.rounds.back();
      plan_ = plan_of(round);
      state_ = {.phase = round.ending ? Phase::fetching : Phase::detached,
                .is_detached = true,
                .history = ledger_.history,
                .origin = round.origin,
                .ending = round.ending};
      begin(controller_.emplace(plan_, "", Place::host, state_).begin(now));
    }
    const std::optional<Event> event = take_step(now);
    if (!event) return;
    begin(controller_->resume(*event, now));
  }
}

bool Voter::is_told_to_stop() const {
  return view_.is_told_to_stop || any_of(views_, &HostView::is_told_to_stop);
}

/// It is only called while the ledger is chosen, so a step that has made a proposal is done.
std::optional<Event> Voter::take_step(Time now) {
  if (const auto* keep = std::get_if<KeepEnding>(&step_)) {
    if (has_proposed_) return Resumed{};
    ledger_.rounds.back().ending = keep->ending;
    propose(now);
  } else if (std::holds_alternative<Leave>(step_)) {
    ledger_.is_final = true;
    ledger_.was_stopped = is_told_to_stop();
    propose(now);
  } else if (is_told_to_stop() && !state_.stop && !has_proposed_) {
    return Requested{RunRequest::stop};
  } else if (std::holds_alternative<Acquire>(step_)) {
    return acquire(now);
  } else if (std::holds_alternative<Attempt>(step_)) {
    if (has_proposed_) return HandedOver{};
    propose_round(now);
  } else if (const auto* pause = std::get_if<Pause>(&step_)) {
    if (now >= step_began_ + pause->length) return Resumed{};
  } else if (Seen seen = look(now); seen.sight != Sight::running) {
    return seen;
  }
  return std::nullopt;
}

std::optional<Event> Voter::acquire(Time now) {
  std::set<std::string> present;
  for (size_t i = 0; i < names_.size(); ++i) {
    if (!paxos_.is_present(i, now) && now < paxos_.heard_at(i) + leases_.slack()) return std::nullopt;
    if (paxos_.is_present(i, now) && paxos_.can_store(i)) present.insert(names_[i]);
  }
  roster_ = state_.history.roster;
  roster_.absent = all_but(listed_, present);
  if (!has_enough_hosts(listed_, roster_))
    return AttemptBroke{
        {.kind = Problem::unreachable, .message = join_some(roster_.absent) + " cannot be reached"}};
  Roster without_doomed = roster_;
  append(without_doomed.absent, doomed_in(ledger_.rounds.back()));
  if (has_enough_hosts(listed_, without_doomed)) roster_ = std::move(without_doomed);
  return Acquired{};
}

void Voter::propose_round(Time now) {
  plan_ = seat_hosts(listed_, roster_);
  roster_.seats = seats_of(plan_);
  // Only the last round's files and ranks are still of use.
  constexpr size_t kMostRanksKept = 256;
  if (std::optional<Ending>& last = ledger_.rounds.back().ending) {
    last->summary.written.clear();
    if (last->summary.ranks.size() > kMostRanksKept) last->summary.ranks.clear();
  }
  ledger_.history = state_.history;
  ledger_.history.roster = roster_;
  ledger_.rounds.push_back({static_cast<int>(state_.history.verdicts.size()), roster_.seats, step_began_});
  propose(now);
}

/// A round is over once a host has its result, or each of its hosts has either ended its part or fallen
/// silent.
Seen Voter::look(Time now) const {
  const size_t latest = ledger_.rounds.size() - 1;
  const std::vector<size_t> seated = voters_of(ledger_.rounds.back());
  const size_t chief = seated.front();
  const auto has_ended = [&](size_t voter) {
    return view_of(voter).round == latest && !view_of(voter).is_live;
  };
  Seen seen{has_ended(chief) ? Sight::vanished : Sight::chief_lost, std::nullopt,
            "it has been silent for " + format_duration(listed_.timeouts.host) + " (`timeouts.host`)"};
  seen.has_parted = seated.size() > 1;
  for (const size_t voter : seated) {
    if (has_ended(voter)) seen.ending = codec_.decode_ending(view_of(voter).result);
    if (seen.ending) return {Sight::ended, seen.ending};
    if (voter != chief) seen.has_parted = seen.has_parted && has_ended(voter) && view_of(voter).has_parted;
    if (has_ended(voter) && !seen.stint) seen.stint = view_of(voter).stint;
  }
  // No attempt follows a stop, so there is no need to wait until a silent host must have ended its workers.
  const bool can_hurry = state_.stop && !has_ended(chief) && any_of(seated, has_ended);
  const auto is_over = [&](size_t voter) {
    return has_ended(voter) ||
           (voter != self_ &&
            now >= paxos_.heard_at(voter) + (can_hurry ? leases_.slack() : leases_.silence()));
  };
  return (seen.has_parted && !paxos_.is_present(chief, now)) || all_of(seated, is_over) ? seen : Seen{};
}

}  // namespace tpurun::run
