#include "launcher/run/handover/voter.h"

#include <csignal>
#include <set>
#include <stdexcept>

#include "launcher/protocol/leases.h"

namespace tpurun::run {
namespace {

/// A host that has had Google's notice still answers, but takes no workers.
Strings doomed_in(const Round& round) {
  if (!round.ending) return {};
  const Problem kind = round.ending->verdict.kind();
  if (kind != Problem::preempted && kind != Problem::maintenance) return {};
  Strings doomed = round.ending->summary.absent;
  std::erase_if(doomed, [&](const std::string& name) { return std::ranges::count(round.seats, name) == 0; });
  return doomed;
}

}  // namespace

Voter::Voter(Plan listed, Strings members, size_t self, std::string ledger, Codec codec, Time now)
    : listed_(std::move(listed)),
      members_(std::move(members)),
      self_(self),
      codec_(std::move(codec)),
      lease_(leases_of(listed_).silence() + leases_of(listed_).slack()),
      paxos_(self, members_.size(), leases_of(listed_).heartbeat, leases_of(listed_).slack(),
             std::move(ledger), now),
      views_(members_.size()),
      began_(now) {
  if (!listed_.restarts_on_hosts()) listed_.restart.most = 0;
  listed_.hooks = {};
  listed_.continues_on_disconnect = true;
  read_ledger();
  is_outnumbered_ = 2 * members_of(ledger_.rounds.front()).size() < members_.size();
}

void Voter::read_ledger() {
  std::optional<Ledger> ledger = codec_.decode(paxos_.value());
  if (!ledger || ledger->rounds.empty()) throw std::runtime_error("the run's ledger cannot be read");
  ledger_ = *std::move(ledger);
  read_at_ = paxos_.stamp();
}

void Voter::hear(size_t from, const Message& message, Time now) {
  if (has_resigned_) return;
  views_.at(from) = message.view;
  paxos_.hear(from, message.word, now);
}

void Voter::note_end(std::string result, bool has_parted, std::optional<Stint> stint) {
  view_.is_live = false;
  view_.result = std::move(result);
  view_.has_parted = has_parted;
  view_.stint = stint;
}

std::vector<size_t> Voter::members_of(const Round& round) const {
  std::vector<size_t> indices;
  for (const std::string& name : round.seats) {
    if (const auto member = std::ranges::find(members_, name); member != members_.end())
      indices.push_back(static_cast<size_t>(member - members_.begin()));
  }
  return indices;
}

Plan Voter::plan_of(const Round& round) const {
  Roster roster{round.seats};
  const std::set<std::string> seated(round.seats.begin(), round.seats.end());
  for (size_t i = 0; i < listed_.hosts.size() + listed_.spares.size(); ++i) {
    if (!seated.contains(listed_.host_or_spare(i).name))
      roster.absent.push_back(listed_.host_or_spare(i).name);
  }
  Plan plan = seat_hosts(listed_, roster);
  for (Host& spare : plan.spares)
    spare.is_absent = std::ranges::count(ledger_.history.roster.absent, spare.name) > 0;
  return plan;
}

void Voter::obey_ledger(Actions& actions) {
  const size_t latest = ledger_.rounds.size() - 1;
  if (latest == view_.round || view_.is_live) return;
  const Round& round = ledger_.rounds.back();
  const std::vector<size_t> members = members_of(round);
  const auto own = std::ranges::find(members, self_);
  view_ = {latest, own != members.end() && !round.ending, false, {}, "", view_.is_told_to_stop};
  if (!view_.is_live) return;
  is_outnumbered_ = 2 * members.size() < members_.size();
  Begin& begin =
      actions.begin.emplace(Begin{latest, plan_of(round), static_cast<size_t>(own - members.begin()),
                                  round.origin, ledger_.history.unfetched});
  Plan& plan = begin.plan;
  plan.attempt = round.attempt;
  ledger_.history.inform(plan);
  plan.time_spent = ledger_.history.spent();
  plan.has_code = true;
  plan.detach = false;
  plan.restart.most = 0;
}

Voter::Actions Voter::decide(Time now) {
  Actions actions{.wake = now + leases_of(listed_).heartbeat};
  if (!has_resigned_) {
    paxos_.tick(now);
    if (paxos_.stamp() != read_at_) read_ledger();
    if (paxos_.leads()) lead(now);
    if (!paxos_.leads()) machine_.reset();
    if (paxos_.is_agreed() && !is_alone(now)) obey_ledger(actions);
    if (std::exchange(view_told_, view_) != view_) paxos_.speak_up();
    actions.wake = std::min(actions.wake, paxos_.tick(now));
    if (const auto* pause = machine_ ? std::get_if<Pause>(&step_) : nullptr)
      actions.wake = std::min(actions.wake, step_began_ + pause->length);
    for (auto& [to, word] : paxos_.take_letters()) {
      const bool is_reply = word.kind == Word::Kind::reply;
      actions.letters.push_back({to, {std::move(word), is_reply ? view_ : HostView{}}});
    }
    const bool is_over = ledger_.is_final && (paxos_.leads() ? paxos_.do_all_know(now) : paxos_.is_agreed());
    const Duration timeout = ledger_.is_confirmed ? std::max(listed_.restart.wait, lease_) : lease_;
    has_resigned_ = is_over || now >= (ledger_.is_confirmed ? paxos_.backed_at() : began_) + timeout;
  }
  // A round on half of the hosts or more needs no such rule, since every majority then has a witness of its
  // end.
  actions.stops_agent = view_.is_live && is_outnumbered_ && is_alone(now);
  return actions;
}

void Voter::propose(Time now) {
  paxos_.propose(codec_.encode(ledger_), now);
  read_at_ = paxos_.stamp();
  has_proposed_ = true;
}

void Voter::lead(Time now) {
  const auto is_present = [&](size_t member) { return paxos_.is_present(member, now); };
  if (!ledger_.is_confirmed) {
    // Until every host of the job has lost tpurun, it may still be supervising the others.
    ledger_.is_confirmed = std::ranges::all_of(members_of(ledger_.rounds.front()), is_present);
    if (ledger_.is_confirmed) propose(now);
  }
  const auto adopt = [&](Move move) {
    for (const Note& note : move.notes) {
      if (const auto* history = std::get_if<History>(&note)) history_ = *history;
    }
    step_ = std::move(move.step);
    step_began_ = now;
    has_proposed_ = false;
  };
  while (paxos_.is_agreed() && ledger_.is_confirmed && !ledger_.is_final) {
    if (!machine_ || term_led_ != paxos_.stamp().term) {
      term_led_ = paxos_.stamp().term;
      has_heard_stop_ = false;
      const Round& round = ledger_.rounds.back();
      plan_ = plan_of(round);
      history_ = ledger_.history;
      adopt(machine_.emplace(plan_, "", Controller::Purpose::voter, history_)
                .take_up(round.origin, round.ending, now));
    }
    const std::optional<Event> event = take_step(now);
    if (!event) return;
    adopt(machine_->resume(*event, now));
  }
}

std::optional<Event> Voter::take_step(Time now) {
  const bool is_told_to_stop =
      view_.is_told_to_stop || std::ranges::any_of(views_, &HostView::is_told_to_stop);
  if (std::holds_alternative<Leave>(step_)) {
    ledger_.is_final = true;
    ledger_.was_stopped = is_told_to_stop;
    propose(now);
    return std::nullopt;
  }
  if (const auto* keep = std::get_if<KeepEnding>(&step_)) {
    if (!has_proposed_) {
      ledger_.rounds.back().ending = keep->ending;
      propose(now);
    }
    return paxos_.is_agreed() ? std::optional<Event>(Resumed{}) : std::nullopt;
  }
  if (is_told_to_stop && !has_proposed_ && !std::exchange(has_heard_stop_, true))
    return Interruption{SIGTERM, true};
  if (const auto* attempt = std::get_if<Attempt>(&step_)) return start_round(*attempt, now);
  // The hosts have no credentials, and go by their own notices.
  if (std::holds_alternative<AskFate>(step_)) return HostFate{};
  if (const auto* pause = std::get_if<Pause>(&step_))
    return now >= step_began_ + pause->length ? std::optional<Event>(Resumed{}) : std::nullopt;
  const Seen seen = look(now);
  return seen.sight == Sight::running ? std::nullopt : std::optional<Event>(seen);
}

std::optional<Event> Voter::start_round(const Attempt& step, Time now) {
  if (has_proposed_) return HandedOver{};
  Roster roster = step.roster;
  roster.absent.clear();
  std::set<std::string> present;
  for (size_t i = 0; i < members_.size(); ++i) {
    if (!paxos_.is_present(i, now) && now < paxos_.heard_at(i) + leases_of(listed_).slack())
      return std::nullopt;
    if (paxos_.is_present(i, now)) present.insert(members_[i]);
  }
  for (size_t i = 0; i < listed_.hosts.size() + listed_.spares.size(); ++i) {
    if (!present.contains(listed_.host_or_spare(i).name))
      roster.absent.push_back(listed_.host_or_spare(i).name);
  }
  if (!has_enough_hosts(listed_, roster))
    return AttemptBroke{
        {.kind = Problem::unreachable, .message = join_some(roster.absent) + " cannot be reached"}};
  Roster without_doomed = roster;
  std::ranges::copy(doomed_in(ledger_.rounds.back()), std::back_inserter(without_doomed.absent));
  if (has_enough_hosts(listed_, without_doomed)) roster = std::move(without_doomed);
  plan_ = seat_hosts(listed_, roster);
  roster.seats = seats_of(plan_);
  // Only the last round's files and ranks are still of use.
  constexpr size_t kMostRanksKept = 256;
  if (std::optional<Ending>& last = ledger_.rounds.back().ending) {
    last->summary.written.clear();
    if (last->summary.ranks.size() > kMostRanksKept) last->summary.ranks.clear();
  }
  ledger_.history = history_;
  ledger_.history.roster = roster;
  ledger_.rounds.push_back({static_cast<int>(history_.verdicts.size()), roster.seats, step_began_});
  propose(now);
  return paxos_.is_agreed() ? std::optional<Event>(HandedOver{}) : std::nullopt;
}

/// A round is over once a host has its result, or each of its hosts has either ended its part or fallen
/// silent.
Seen Voter::look(Time now) const {
  const size_t latest = ledger_.rounds.size() - 1;
  const std::vector<size_t> members = members_of(ledger_.rounds.back());
  const auto has_ended = [&](size_t member) {
    return view_of(member).round == latest && !view_of(member).is_live;
  };
  Seen seen{has_ended(members.front()) ? Sight::vanished : Sight::chief_lost, std::nullopt,
            "it has been silent for " + format_duration(listed_.timeouts.host) + " (`timeouts.host`)"};
  seen.has_parted = members.size() > 1;
  for (const size_t member : members) {
    if (has_ended(member)) seen.ending = codec_.decode_ending(view_of(member).result);
    if (seen.ending) return {Sight::ended, seen.ending};
    if (member != members.front())
      seen.has_parted = seen.has_parted && has_ended(member) && view_of(member).has_parted;
    if (has_ended(member) && !seen.stint) seen.stint = view_of(member).stint;
  }

  const auto is_over = [&](size_t member) {
    return has_ended(member) ||
           (member != self_ && now >= paxos_.heard_at(member) + leases_of(listed_).silence());
  };
  const bool is_chief_unheard = members.front() != self_ && !paxos_.is_present(members.front(), now);
  return (seen.has_parted && is_chief_unheard) || std::ranges::all_of(members, is_over) ? seen : Seen{};
}

}  // namespace tpurun::run
