#include "launcher/session/follow/detached_hosts.h"

#include <set>

#include "launcher/detached/spool.h"

namespace tpurun {
namespace {

using namespace detached;

constexpr Duration kAnswerTimeout = 10min;
/// Any voter that answers will do, so a lost host is not waited for.
constexpr Duration kGlanceTimeout = 5s;

/// The hosts of the round, and the other voters as spares.
Plan plan_with_voters(const Journal& journal) {
  Plan plan = journal.plan;
  plan.spares.clear();
  for (const VoterPlace& place : journal.voters) {
    if (!has(plan.hosts, place.host.name, &Host::name)) plan.spares.push_back(place.host);
  }
  return plan;
}

}  // namespace

DetachedHosts::DetachedHosts(Fleet& fleet, Journal& journal, Duration login_timeout)
    : fleet_(fleet),
      journal_(journal),
      hosts_(fleet, plan_with_voters(journal), {.with_spares = true, .redials_from = 0}, {}) {
  const Plan plan = plan_with_voters(journal);
  for (size_t i = 0; i < hosts_.size(); ++i) index_[plan.host_or_spare(i).name] = i;
  note_hosts(journal.run, journal.plan);
  const auto is_expected = [&](size_t i) {
    return i < plan.hosts.size() || !has(journal.state.history.roster.absent, plan.host_or_spare(i).name);
  };
  const auto has_answered = [this](const auto& entry) { return hosts_.reached(entry.second); };
  for (const Time end = monotonic_now() + plan.timeouts.connect;
       monotonic_now() < end && none_of(index_, has_answered);) {
    if (hosts_.await_logins(is_expected, 100ms)) break;
  }
  hosts_.await_logins(is_expected, login_timeout);
}

DetachedHosts::Answers DetachedHosts::ask(const Strings& names, const HostGroup::OrderFor& order_for) {
  std::map<size_t, size_t> asked;  // By the index in the group.
  for (size_t i = 0; i < names.size(); ++i) asked[index_.at(names[i])] = i;
  Answers all = hosts_.ask<FilesRead>(
      [&](size_t i) { return asked.contains(i) ? order_for(asked[i]) : std::nullopt; }, kAnswerTimeout);
  Answers answers(names.size());
  for (const auto& [in_group, index] : asked) answers[index] = std::move(all[in_group]);
  return answers;
}

std::string DetachedHosts::trouble(const std::string& name) {
  return hosts_.trouble(index_.at(name)).value_or(Refused{.reason = "it is silent"}).reason;
}

void DetachedHosts::await_logins(const Strings& names) {
  std::set<size_t> wanted;
  for (const std::string& name : names) wanted.insert(index_.at(name));
  hosts_.await_logins([&](size_t host) { return wanted.contains(host); });
}

void DetachedHosts::skip_silent() {
  const Fleet::Turn turn(fleet_);
  hosts_.skips_silent = true;
}

std::vector<std::optional<run::VoterRecord>> DetachedHosts::read_voters(std::optional<RunRequest> request,
                                                                        const Strings& refused) {
  using enum run::VoterRecord::Life;
  const Strings names = voter_names();
  const auto read = [&](RunRequest asked) {
    return ask(names, [&](size_t i) {
      const std::string folder = voter_folder(journal_.voters[i].spool);
      return ReadFiles{{{folder + kLedger, 0, kLargestFile}, {folder + kVoterAgent, 0, 0}},
                       folder,
                       has(refused, names[i]) ? RunRequest::resign : asked};
    });
  };
  if (request) read(*request);
  std::vector<std::optional<run::VoterRecord>> records;
  for (const std::optional<FilesRead>& answer : read(RunRequest::status)) {
    // One whose disk takes no writes cannot note that it has resigned, but neither can it vote.
    const bool is_dismissed = request == RunRequest::resign || has(refused, names[records.size()]);
    const bool may_rejoin = answer && answer->chunks.at(1).error.empty() && !is_dismissed;
    records.emplace_back();
    if (answer)
      records.back() = {answer->is_live ? (answer->reply == kAlone ? alone : backed)
                        : may_rejoin    ? down
                                        : resigned,
                        decode_record(answer->chunks[0].bytes)};
  }
  return records;
}

std::vector<std::optional<run::SpoolRecord>> DetachedHosts::read_spools(std::optional<RunRequest> request) {
  const auto read = [&](size_t host) {
    const std::string& spool = journal_.spools.at(host).folder;
    return ReadFiles{{{spool + kResult, 0, kLargestFile}, {spool + kLeaseExpired, 0, 0}}, spool, request};
  };
  const Strings& names = journal_.run.hosts;
  // A chief that is at work speaks for all.
  Answers answers = request ? Answers(1) : ask({names.at(0)}, read);
  if (const std::optional<FilesRead>& chiefs = answers[0]; !chiefs || !chiefs->is_live)
    answers = ask(names, read);
  std::vector<std::optional<run::SpoolRecord>> records(answers.size());
  for (size_t i = 0; i < answers.size(); ++i) {
    if (const std::optional<FilesRead>& answer = answers[i])
      records[i] = {answer->is_live, answer->chunks.at(1).error.empty(),
                    decode_ending(answer->chunks[0].bytes)};
  }
  return records;
}

void DetachedHosts::enter_round(const run::Ledger& ledger, size_t round) {
  const Strings& seats = ledger.rounds.at(round).seats;
  Plan& plan = journal_.plan;
  append(plan.spares, std::exchange(plan.hosts, {}));
  journal_.spools.clear();
  for (size_t seat = 0; seat < seats.size(); ++seat) {
    const auto is_it = [&](const Host& host) { return host.name == seats[seat]; };
    const auto place = std::ranges::find_if(journal_.voters, is_it, &VoterPlace::host);
    if (place == journal_.voters.end()) continue;
    std::erase_if(plan.spares, is_it);
    plan.hosts.emplace_back(place->host).seat = static_cast<int>(seat);
    journal_.spools.push_back({spool_of_round(place->spool, round)});
  }
  note_hosts(journal_.run, plan);
  journal_.round = round;
  journal_.state.origin = ledger.rounds[round].origin;
  journal_.events_read = 0;
  journal_.gaps.clear();
  if (round + 1 == ledger.rounds.size()) journal_.state.history = ledger.history;
}

Glance glance_at(Fleet& fleet, Journal& journal, std::optional<RunRequest> request) {
  DetachedHosts hosts(fleet, journal, kGlanceTimeout);
  const run::VotersView voters = run::view_voters(hosts.read_voters({}), journal.plan, false, kLedgerCodec);
  if (voters.ledger && voters.ledger->rounds.size() > journal.round + 1)
    hosts.enter_round(*voters.ledger, voters.ledger->rounds.size() - 1);
  const std::string& chief = journal.run.hosts.at(0);
  const auto pass_on = [&](size_t) {
    return ReadFiles{.spool = journal.spools[0].folder, .request = request};
  };
  Glance glance{.reply = request ? hosts.ask({chief}, pass_on)[0].value_or(FilesRead{}).reply : std::nullopt};
  glance.seen = run::view_round(hosts.read_spools({}), journal.round, voters).seen;
  if (glance.seen.trouble.empty()) glance.seen.trouble = hosts.trouble(chief);
  return glance;
}

}  // namespace tpurun
