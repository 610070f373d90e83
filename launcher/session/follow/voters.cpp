#include "launcher/session/follow/voters.h"

#include "launcher/detached/spool.h"
#include "launcher/run/handover/paxos.h"

namespace tpurun {
namespace {

/// Any voter that answers will do, so a lost host is not waited for.
constexpr Duration kGlanceTimeout = 5s;

struct Written {
  run::Stamp stamp;
  bool is_agreed = false;
  std::string_view bytes;
};

std::optional<Written> read_written(std::string_view file) {
  const size_t end = file.find('\n');
  const std::vector<std::string_view> head = words(file.substr(0, end));
  if (head.size() < 3 || end == std::string_view::npos) return std::nullopt;
  const auto number = [&](size_t i) { return static_cast<uint64_t>(parse_integer(head[i]).value_or(0)); };
  return Written{{number(0), number(1)}, number(2) != 0, file.substr(end + 1)};
}

}  // namespace

ReadFiles peek_at_voter(const VoterPlace& place, int signal) {
  const std::string folder = detached::voter_folder(place.spool);
  return {{{folder + detached::kLedger, 0, detached::kLargestFile}, {folder + detached::kAlone, 0, 0}},
          folder,
          signal};
}

VotersView view_voters(const RunState& state, const std::vector<std::optional<FilesRead>>& answers) {
  VotersView view;
  Written newest;
  Written agreed;
  size_t gone = 0;
  size_t alone = 0;
  for (const std::optional<FilesRead>& answer : answers) {
    if (!answer) continue;
    ++view.reached;
    gone += answer->is_live ? 0U : 1U;
    alone += answer->is_live && answer->chunks.at(1).error.empty() ? 1U : 0U;
    const std::optional<Written> written = read_written(answer->chunks.at(0).bytes);
    if (written && written->stamp >= newest.stamp) newest = *written;
    if (written && written->is_agreed && written->stamp >= agreed.stamp) agreed = *written;
  }
  const size_t majority = (answers.size() / 2) + 1;
  view.ledger = decode_ledger(std::string(agreed.bytes));
  view.may_go_on = answers.size() - gone >= majority && !(view.ledger && view.ledger->is_final);
  // Whatever a majority has stored, one of those who have gone has it, though it may not have heard so.
  if (!view.may_go_on && newest.stamp > agreed.stamp) view.ledger = decode_ledger(std::string(newest.bytes));
  if (view.ledger && view.ledger->rounds.size() <= state.round) view.ledger.reset();
  view.are_heard = view.reached > gone + alone;
  view.are_stuck =
      answers.size() - gone - alone < majority || answers.size() - gone < state.plan.fewest_hosts();
  return view;
}

void enter_round(RunState& state, const run::Ledger& ledger, size_t round) {
  const Strings& seats = ledger.rounds.at(round).seats;
  Plan& plan = state.plan;
  std::ranges::move(std::exchange(plan.hosts, {}), std::back_inserter(plan.spares));
  state.spools.clear();
  for (size_t seat = 0; seat < seats.size(); ++seat) {
    const auto is_it = [&](const Host& host) { return host.name == seats[seat]; };
    const auto place = std::ranges::find_if(state.voters, is_it, &VoterPlace::host);
    if (place == state.voters.end()) continue;
    std::erase_if(plan.spares, is_it);
    plan.hosts.emplace_back(place->host).seat = static_cast<int>(seat);
    state.spools.push_back({detached::spool_of_round(place->spool, round)});
  }
  state.run.hosts = seats;
  std::erase(state.run.hosts, "");
  state.round = round;
  state.origin = ledger.rounds[round].origin;
  state.events_read = 0;
  state.gaps.clear();
  if (round + 1 == ledger.rounds.size()) state.adopt(ledger.history);
}

LatestRound find_latest_round(RunState state, AgentImages agent, int signal) {
  if (state.voters.empty() || state.result) return {.state = state, .ending = state.result};
  Plan plan = state.plan;
  plan.hosts.clear();
  for (const VoterPlace& place : state.voters) plan.hosts.push_back(place.host);
  plan.timeouts.connect = std::min(plan.timeouts.connect, kGlanceTimeout);
  const VotersView view = view_voters(
      state,
      Visit(plan, agent)
          .ask<FilesRead>([&](size_t i) { return peek_at_voter(state.voters[i], signal); }, kGlanceTimeout));
  if (view.ledger && view.ledger->rounds.size() > state.round + 1)
    enter_round(state, *view.ledger, view.ledger->rounds.size() - 1);
  return {std::move(state), view.may_go_on && view.are_heard,
          view.ledger ? view.ledger->rounds.back().ending : std::nullopt};
}

}  // namespace tpurun
