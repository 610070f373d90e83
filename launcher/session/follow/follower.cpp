#include "launcher/session/follow/follower.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/interruption.h"
#include "launcher/detached/spool.h"

namespace tpurun {
namespace {

constexpr int64_t kChunkBytes = int64_t{2} << 20;
constexpr Duration kChunkTimeout = 10min;
/// How often a run that lacks hosts looks whether they are back.
constexpr Duration kBetweenVisits = 5s;

}  // namespace

Follower::Follower(RunRecord& record, AgentImages agent) : record_(record), agent_(agent) {
  record.state.run.hosts.clear();
  for (const Host& host : record.state.plan.hosts) record.state.run.hosts.push_back(host.name);
  if (!std::exchange(record.state.is_handed_over, true))
    save_detachment(record.directory.path(), record.state);
}

void Follower::visit(bool with_absent) {
  const RunState& state = record_.state;
  visit_.reset();
  visited_ = state.plan;
  for (const VoterPlace& place : state.voters) {
    const auto is_among = [&](const Strings& names) {
      return std::ranges::count(names, place.host.name) > 0;
    };
    if (!is_among(state.run.hosts) && (with_absent || !is_among(state.roster.absent)))
      visited_.hosts.push_back(place.host);
  }
  visited_index_.clear();
  for (size_t i = 0; i < visited_.hosts.size(); ++i) visited_index_[visited_.hosts[i].name] = i;
  visit_ = std::make_unique<Visit>(visited_, agent_);
  visited_at_ = monotonic_now();
}

bool Follower::is_reached(const std::string& name) const {
  return visit_ && visited_index_.contains(name) && visit_->reached(visited_index_.at(name));
}

Follower::Answers Follower::ask(const Strings& names, const Visit::OrderFor& order_for) {
  std::map<size_t, size_t> asked;  // By the index in the visit.
  for (size_t i = 0; i < names.size(); ++i) {
    if (is_reached(names[i])) asked[visited_index_.at(names[i])] = i;
  }
  Answers all = visit_->ask<FilesRead>(
      [&](size_t i) { return asked.contains(i) ? order_for(asked[i]) : std::nullopt; }, kChunkTimeout);
  Answers answers(names.size());
  for (const auto& [in_visit, index] : asked) answers[index] = std::move(all[in_visit]);
  return answers;
}

/// The offsets in a round that the hosts have begun count from the end of the earlier ones' logs.
void Follower::take_tasks(size_t host, std::string_view lines) {
  RunState& state = record_.state;
  const size_t known = state.gaps.size();
  for (const std::string_view line : split(lines.substr(0, lines.rfind('\n') + 1), '\n')) {
    const std::vector<std::string_view> parts = words(line);
    const int64_t index = parts.empty() ? -1 : parse_integer(parts[0]).value_or(-1);
    const auto task = static_cast<TaskId>(index);
    if (index < 0 || state.gaps.contains(task) || contains(line, "/")) continue;
    record_.add_task(
        task_label(task, parts.size() > 1 ? std::string(parts[1]) : "", host, state.run.hosts[host]));
    state.gaps[task] = -static_cast<int64_t>(record_.output.size_of(task).value_or(0));
  }
  if (state.gaps.size() > known) save_detachment(record_.directory.path(), state);
}

void Follower::store(Output output) {
  const std::optional<uint64_t> size = record_.output.size_of(output.task);
  if (!size) return;
  int64_t& gap = record_.state.gaps[output.task];
  const int64_t ahead = static_cast<int64_t>(output.offset) - (static_cast<int64_t>(*size) + gap);
  // tpurun may have had the first of it before it went.
  if (ahead < 0) output.bytes.erase(0, static_cast<size_t>(-ahead));
  if (ahead > 0) {
    const std::string note =
        fmt::format("\n[tpurun: the host could not keep the {} that came here]\n", format_bytes(ahead));
    gap += ahead - (record_.store({output.task, Stream::err, note}) ? std::ssize(note) : 0);
    if (std::ranges::count(record_.state.warnings, Problem::logs_dropped, &Finding::kind) == 0)
      record_.say({Notice::Level::warning,
                   {.kind = Problem::logs_dropped,
                    .message = "some output was dropped: a host keeps the last 128 to 256 MiB while nobody "
                               "is attached, disk permitting"}});
    save_detachment(record_.directory.path(), record_.state);
  }
  if (!output.bytes.empty() && !record_.store(output)) gap += std::ssize(output.bytes);
}

bool Follower::take_output(size_t host, const FilesRead& answer) {
  take_tasks(host, answer.chunks.at(2).bytes);
  SpoolCursor& cursor = record_.state.spools[host];
  const int64_t newest = parse_integer(answer.chunks.at(0).bytes).value_or(0);
  std::string_view bytes = answer.chunks.at(1).bytes;
  const size_t before = bytes.size();
  while (std::optional<Output> output = detached::take_spooled(bytes)) store(std::move(*output));
  cursor.offset += static_cast<int64_t>(before - bytes.size());
  if (bytes.size() < before || newest <= cursor.segment)
    return bytes.size() < before && (std::cmp_equal(before, kChunkBytes) || newest > cursor.segment);
  cursor = {cursor.folder, std::max(cursor.segment + 1, newest - 1)};
  return true;
}

void Follower::take_events(std::string_view lines) {
  lines = lines.substr(0, lines.rfind('\n') + 1);
  if (lines.empty()) return;
  for (const Action& action : record_.events.adopt(lines)) {
    if (const auto* notice = std::get_if<Notice>(&action)) record_.show(*notice);
    if (std::holds_alternative<CheckpointKept>(action)) record_.on_checkpoint();
    if (const auto* chief = std::get_if<NewChief>(&action);
        chief != nullptr && record_.output.size_of(chief->task))
      record_.display.on_chief(chief->task);
  }
  record_.state.events_read += std::ssize(lines);
  save_detachment(record_.directory.path(), record_.state);
}

void Follower::catch_up(bool has_ended) {
  // A job that prints faster than this can read must not keep it here.
  const Time end = monotonic_now() + (has_ended ? kNever : 1s);
  for (bool more = true; more && monotonic_now() < end;) {
    const auto answers = ask([&](size_t host) {
      const SpoolCursor& cursor = record_.state.spools[host];
      ReadFiles order{{{cursor.folder + detached::kNewestSegment, 0, 32},
                       {cursor.folder + detached::segment_name(cursor.segment), cursor.offset, kChunkBytes},
                       {cursor.folder + detached::kTasks, 0, kChunkBytes}}};
      if (host == 0)
        order.ranges.push_back({cursor.folder + run_file::kEvents, record_.state.events_read, kChunkBytes});
      return order;
    });
    more = false;
    for (size_t host = 0; host < answers.size(); ++host) {
      if (const std::optional<FilesRead>& answer = answers[host]) more = take_output(host, *answer) || more;
    }
    if (const std::optional<FilesRead>& chiefs = answers[0]) {
      take_events(chiefs->chunks.at(3).bytes);
      more = more || std::ssize(chiefs->chunks[3].bytes) == kChunkBytes;
    }
  }
}

run::Seen Follower::look_at_round(int signal) {
  using run::Sight;
  const RunState& state = record_.state;
  const auto read_files = [&](size_t host) {
    const std::string& spool = state.spools.at(host).folder;
    return ReadFiles{
        {{spool + detached::kResult, 0, detached::kLargestFile}, {spool + detached::kLeaseExpired, 0, 0}},
        host == 0 ? spool : "",
        signal};
  };
  const std::optional<FilesRead> chiefs = ask({state.run.hosts[0]}, read_files)[0];
  std::optional<Ending> ending = chiefs ? decode_ending(chiefs->chunks.at(0).bytes) : std::nullopt;
  const bool is_live = chiefs && chiefs->is_live;
  bool has_lease_expired = false;
  for (const std::optional<FilesRead>& answer : ending || is_live ? Answers{} : ask(read_files)) {
    if (answer && !ending) ending = decode_ending(answer->chunks.at(0).bytes);
    has_lease_expired = has_lease_expired || (answer && answer->chunks.at(1).error.empty());
  }
  catch_up(ending.has_value());
  if (ending) return {Sight::ended, ending};
  if (chiefs) return {is_live ? Sight::running : Sight::vanished};
  return {has_lease_expired ? Sight::chief_lost : Sight::unreachable, std::nullopt,
          visit_->trouble(visited_index_.at(state.run.hosts[0])).value_or(Refused{}).reason};
}

VotersView Follower::look_at_voters(int signal) {
  const RunState& state = record_.state;
  Strings names;
  for (const VoterPlace& place : state.voters) names.push_back(place.host.name);
  const int request = std::exchange(dismisses_voters_, false) ? run_request::kLetGo : signal;
  return view_voters(state, ask(names, [&](size_t i) { return peek_at_voter(state.voters[i], request); }));
}

bool Follower::pass_rounds(const run::Ledger& ledger) {
  RunState& state = record_.state;
  const size_t first = state.round;
  while (state.round + 1 < ledger.rounds.size()) {
    const run::Round& round = ledger.rounds[state.round];
    const run::Round& next = ledger.rounds[state.round + 1];
    catch_up(true);
    warn_of_missing_logs();
    for (const auto& entry : state.gaps) record_.store({entry.first});
    if (round.ending) record_.display.on_verdict(round.ending->verdict);
    if (round.ending && next.attempt > round.attempt) {
      record_.close_attempt(*round.ending, round.origin + round.ending->verdict.at());
      state.run.earlier_attempts.push_back(round.ending->verdict);
      state.run.stints.push_back(run::stint_of(*round.ending, round.origin));
      state.run.attempts = next.attempt + 1;
      record_.on_event({run::Notify::Of::restart, {}, round.ending->verdict});
      record_.say(fmt::format("restart {}, by the hosts themselves", next.attempt));
    }
    for (const std::string& change : run::describe_changes(round.seats, next.seats)) record_.say(change);
    const Strings hosts = state.run.hosts;
    const std::vector<SpoolCursor> spools = state.spools;
    enter_round(state, ledger, state.round + 1);
    record_.events.set_origin(state.origin);
    save_state(record_.directory.path(), state);
    if (save_detachment(record_.directory.path(), state))
      ask(hosts, [&](size_t host) { return ReadFiles{.spool = spools[host].folder, .remove_spool = true}; });
    if (!std::ranges::all_of(state.run.hosts,
                             [this](const std::string& name) { return visited_index_.contains(name); }))
      visit(false);
  }
  return state.round > first;
}

run::Seen Follower::look(int signal) {
  using run::Sight;
  const RunState& state = record_.state;
  const bool is_new = !visit_;
  if (is_new) visit(false);
  VotersView voters;
  bool has_moved_on = false;
  const auto catch_up_with_voters = [&] {
    if (!state.voters.empty()) voters = look_at_voters(signal);
    has_moved_on = (voters.ledger && pass_rounds(*voters.ledger)) || has_moved_on;
    return voters.ledger ? voters.ledger->rounds.back().ending : std::nullopt;
  };
  std::optional<Ending> ending = catch_up_with_voters();
  if (!is_new && !ending && !is_reached(state.run.hosts[0])) {
    visit(false);
    ending = catch_up_with_voters();
  }
  run::Seen seen = look_at_round(signal);
  if (ending) seen = {Sight::ended, ending};
  if (voters.may_go_on && seen.sight != Sight::running && seen.sight != Sight::unreachable) {
    // What becomes of the run is for the voters to say, for as long as they can.
    dismisses_voters_ = voters.are_stuck;
    seen = {voters.are_heard || voters.are_stuck ? Sight::running : Sight::unreachable, std::nullopt,
            "too few of the hosts that would restart the job can be reached"};
    const bool lacks_hosts =
        voters.reached < std::max(state.plan.fewest_hosts(), (state.voters.size() / 2) + 1);
    if (lacks_hosts && !voters.are_stuck && monotonic_now() > visited_at_ + kBetweenVisits) visit(true);
  }
  seen.was_stopped = voters.ledger && voters.ledger->was_stopped;
  if (has_moved_on) seen.history = state.history();
  seen.origin = state.origin;
  return seen;
}

void Follower::warn_of_missing_logs() {
  Strings unread = record_.state.run.hosts;
  std::erase_if(unread, [this](const std::string& name) { return is_reached(name); });
  if (unread.empty()) return;
  record_.state.has_remains = true;
  record_.say(
      {Notice::Level::warning,
       {Problem::logs_incomplete, std::nullopt, unread[0],
        fmt::format("the end of the logs is missing for {}, which cannot be reached", join_some(unread))}});
}

void Follower::finish(const Ending& ending) {
  RunState& state = record_.state;
  warn_of_missing_logs();
  state.result = ending;
  if (!save_detachment(record_.directory.path(), state)) return;
  Strings voters;
  for (const VoterPlace& place : state.voters) voters.push_back(place.host.name);
  const auto remove_spool = [&](size_t i) {
    return ReadFiles{.spool = state.spools[i].folder, .remove_spool = true};
  };
  const auto remove_voter = [&](size_t i) {
    return ReadFiles{.spool = detached::voter_folder(state.voters[i].spool),
                     .signal = run_request::kLetGo,
                     .remove_spool = true};
  };

  // An agent exits just after the verdict, and its spool can only go then.
  const auto is_live = [](const std::optional<FilesRead>& answer) { return answer && answer->is_live; };
  for (const Time end = monotonic_now() + 3s; (std::ranges::any_of(ask(voters, remove_voter), is_live) ||
                                               std::ranges::any_of(ask(remove_spool), is_live)) &&
                                              monotonic_now() < end;)
    pause_for(20ms);
}

}  // namespace tpurun
