#include "launcher/session/follow/follower.h"

#include <fmt/core.h>

#include "base/interruption.h"
#include "launcher/checkpoint/remote_store.h"
#include "launcher/detached/spool.h"

namespace tpurun {
namespace {

constexpr int64_t kChunkBytes = int64_t{2} << 20;
/// A stop does not wait for a host that is slow to log in to. That gets it once it is there.
constexpr Duration kHurriedLogin = 2s;

}  // namespace

Follower::Follower(Fleet& fleet, RunRecord& record, Invite invite)
    : record_(record),
      invite_(std::move(invite)),
      hosts_(fleet, journal_, journal_.state.stop ? kHurriedLogin : kNever) {}

/// The offsets in a round that the hosts have begun count from the end of the earlier ones' logs.
void Follower::take_tasks(size_t host, std::string_view lines) {
  const size_t known = journal_.gaps.size();
  for (const std::string_view line : split(lines.substr(0, lines.rfind('\n') + 1), '\n')) {
    const std::vector<std::string_view> parts = words(line);
    const int64_t index = parts.empty() ? -1 : number_in(parts[0], -1);
    const auto task = static_cast<TaskId>(index);
    if (index < 0 || journal_.gaps.contains(task) || contains(line, "/")) continue;
    record_.add_task(
        task_label(task, parts.size() > 1 ? std::string(parts[1]) : "", host, journal_.run.hosts[host]));
    journal_.gaps[task] = -static_cast<int64_t>(record_.output.size_of(task).value_or(0));
  }
  if (journal_.gaps.size() > known) record_.commit();
}

void Follower::store(Output output, std::time_t second) {
  const std::optional<uint64_t> size = record_.output.size_of(output.task);
  if (!size) return;
  int64_t& gap = journal_.gaps[output.task];
  const int64_t ahead = static_cast<int64_t>(output.offset) - (static_cast<int64_t>(*size) + gap);
  // tpurun may have had the first of it before it went.
  if (ahead < 0) output.bytes.erase(0, static_cast<size_t>(-ahead));
  if (ahead > 0) {
    const std::string note =
        fmt::format("\n[tpurun: the host could not keep the {} that came here]\n", format_bytes(ahead));
    gap += ahead - (record_.store({output.task, Stream::err, note}, second) ? std::ssize(note) : 0);
    if (!has(journal_.warnings, Problem::logs_dropped, &Finding::kind))
      record_.say(
          Notice::warning(Problem::logs_dropped,
                          "some output was dropped: a host keeps the last 128 to 256 MiB while nobody "
                          "is attached, disk permitting"));
    record_.commit();
  }
  if (!output.bytes.empty() && !record_.store(output, second)) gap += std::ssize(output.bytes);
}

bool Follower::take_output(size_t host, const FilesRead& answer) {
  take_tasks(host, answer.chunks.at(2).bytes);
  SpoolCursor& cursor = journal_.spools[host];
  const int64_t newest = number_in(answer.chunks.at(0).bytes);
  std::string_view bytes = answer.chunks.at(1).bytes;
  const size_t before = bytes.size();
  while (std::optional<Output> output = detached::take_spooled(bytes)) {
    if (output->task == detached::kClockTask) cursor.second = static_cast<std::time_t>(output->offset);
    store(std::move(*output), cursor.second);
  }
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
  journal_.events_read += std::ssize(lines);
  record_.commit();
}

void Follower::catch_up(const std::vector<Source>& sources, bool has_ended) {
  // A job that prints faster than this can read must not keep it here.
  const Time end = monotonic_now() + (has_ended ? kNever : 1s);
  for (bool more = true; more && monotonic_now() < end;) {
    const auto answers = hosts_.ask(mapped(sources, &Source::host), [&](size_t i) {
      const auto& [host, folder, writer] = sources[i];
      const SpoolCursor& cursor = journal_.spools[writer];
      return ReadFiles{{{folder + detached::kNewestSegment, 0, 32},
                        {folder + detached::segment_name(cursor.segment), cursor.offset, kChunkBytes},
                        {folder + detached::kTasks, 0, kChunkBytes},
                        {folder + run_file::kEvents, journal_.events_read, writer == 0 ? kChunkBytes : 0}}};
    });
    more = false;
    for (size_t i = 0; i < answers.size(); ++i) {
      if (const std::optional<FilesRead>& answer = answers[i])
        more = take_output(sources[i].writer, *answer) || more;
    }
    if (const std::optional<FilesRead>& first = answers[0]) {
      take_events(first->chunks.at(3).bytes);
      more = more || std::ssize(first->chunks[3].bytes) == kChunkBytes;
    }
  }
}

std::vector<Follower::Source> Follower::own_spools() const {
  return mapped(std::views::iota(size_t{0}, journal_.spools.size()),
                [this](size_t i) { return Source{journal_.run.hosts[i], journal_.spools[i].folder, i}; });
}

void Follower::read_to_end(const std::optional<Ending>& ending) {
  if (ending)
    hosts_.await_logins(
        without(journal_.run.hosts, [&](const auto& name) { return has(ending->summary.absent, name); }));
  catch_up(own_spools(), true);
  const Strings holders = hosts_.voter_names();
  for (const Source& lost : own_spools()) {
    if (hosts_.is_reached(lost.host)) continue;
    const auto copy_on = [&](size_t holder) {
      const std::string& beside = journal_.voters[holder].spool;
      return beside.substr(0, beside.rfind('/') + 1) + leaf_of(lost.folder) + checkpoint::kCopySuffix;
    };
    const auto found = hosts_.ask(holders, [&](size_t holder) { return ReadFiles{{{copy_on(holder)}}}; });
    for (size_t holder = 0; holder < found.size(); ++holder) {
      if (const auto& answer = found[holder]; answer && answer->chunks.at(0).error != error_text(ENOENT))
        catch_up({{holders[holder], copy_on(holder), lost.writer}}, true);
    }
  }
}

bool Follower::pass_rounds(const run::Ledger& ledger) {
  const size_t first = journal_.round;
  while (journal_.round + 1 < ledger.rounds.size()) {
    const run::Round& round = ledger.rounds[journal_.round];
    const run::Round& next = ledger.rounds[journal_.round + 1];
    read_to_end(round.ending);
    warn_of_missing_logs();
    for (const auto& entry : journal_.gaps) record_.store({entry.first});
    if (round.ending) record_.display.on_verdict(round.ending->verdict);
    if (round.ending && next.attempt > round.attempt) {
      journal_.state.history.verdicts.push_back(round.ending->verdict);
      journal_.state.history.stints.push_back(run::stint_of(*round.ending, round.origin));
      record_.close_attempt(*round.ending, round.origin + round.ending->verdict.at());
      record_.on_event({run::Notify::Of::restart, {}, round.ending->verdict});
      record_.say(fmt::format("restart {}, by the hosts themselves", next.attempt));
    }
    for (const std::string& change : run::describe_changes(round.seats, next.seats)) record_.say(change);

    const Strings hosts = journal_.run.hosts;
    const std::vector<SpoolCursor> spools = journal_.spools;
    hosts_.enter_round(ledger, journal_.round + 1);
    if (record_.commit())
      hosts_.ask(hosts,
                 [&](size_t host) { return ReadFiles{.spool = spools[host].folder, .remove_spool = true}; });
  }
  return journal_.round > first;
}

run::VotersView Follower::look_at_voters() {
  const std::optional<RunRequest> request = dismisses_voters_ ? RunRequest::resign : journal_.state.stop;
  const auto records = hosts_.read_voters(request, refused_);
  const bool invites = invite_ && !request;
  run::VotersView view = run::view_voters(records, journal_.plan, invites, detached::kLedgerCodec);
  for (size_t i = 0; view.inviter && i < records.size(); ++i) {
    if (records[i].value_or(run::VoterRecord{}).life != run::VoterRecord::Life::down) continue;
    const VoterPlace& inviter = journal_.voters[*view.inviter];
    const auto ask = [&](size_t) {
      return ReadFiles{.spool = detached::voter_folder(inviter.spool), .request = RunRequest::invite};
    };
    const std::optional<std::string> invitation =
        hosts_.ask({inviter.host.name}, ask)[0].value_or(FilesRead{}).reply;
    const auto& [host, spool] = journal_.voters[i];
    const std::optional<bool> has_joined = invitation ? invite_(host, {*invitation, i, spool}) : std::nullopt;
    if (has_joined == true) record_.say(host.name + " is back after a reboot, and has joined the run again");
    if (has_joined == false) refused_.push_back(host.name);
  }
  return view;
}

run::Seen Follower::look() {
  if (journal_.state.stop) hosts_.skip_silent();
  const run::VotersView voters = look_at_voters();
  const bool has_moved_on = voters.ledger && pass_rounds(*voters.ledger);
  auto [seen, dismisses] = run::view_round(hosts_.read_spools(journal_.state.stop), journal_.round, voters);
  dismisses_voters_ = dismisses;
  const bool is_over = seen.sight != run::Sight::running && seen.sight != run::Sight::unreachable;
  is_over ? read_to_end(seen.ending) : catch_up(own_spools(), false);
  if (seen.trouble.empty()) seen.trouble = hosts_.trouble(journal_.run.hosts[0]);
  seen.has_moved_on = has_moved_on;
  return seen;
}

void Follower::warn_of_missing_logs() {
  Strings unread = journal_.run.hosts;
  std::erase_if(unread, [this](const std::string& name) { return hosts_.is_reached(name); });
  if (unread.empty()) return;
  journal_.has_remains = true;
  record_.say(
      {Notice::Level::warning,
       {Problem::logs_incomplete, std::nullopt, unread[0],
        fmt::format("the end of the logs is missing for {}, which cannot be reached", join_some(unread))}});
}

void Follower::finish() {
  warn_of_missing_logs();
  if (!record_.commit()) return;
  const auto remove_spool = [&](size_t i) {
    return ReadFiles{.spool = journal_.spools[i].folder, .remove_spool = true};
  };
  const auto remove_voter = [&](size_t i) {
    return ReadFiles{{}, detached::voter_folder(journal_.voters[i].spool), RunRequest::resign, true};
  };
  // A host lets go just after the verdict, and its spool can only go then.
  const auto is_live = [](const std::optional<FilesRead>& answer) { return answer && answer->is_live; };
  for (const Time end = monotonic_now() + 3s; monotonic_now() < end; pause_for(20ms)) {
    const bool has_voter = any_of(hosts_.ask(hosts_.voter_names(), remove_voter), is_live);
    if (none_of(hosts_.ask(journal_.run.hosts, remove_spool), is_live) && !has_voter) return;
  }
}

}  // namespace tpurun
