#include "launcher/session/follower.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/interruption.h"
#include "launcher/deputy/spool.h"

namespace tpurun {
namespace {

constexpr int64_t kChunkBytes = int64_t{2} << 20, kLargestFile = int64_t{15} << 20;
constexpr Duration kAnswerPatience = 10min, kRequestPatience = 10s;

Plan first_hosts(Plan plan, size_t count) {
  plan.hosts.resize(std::min(plan.hosts.size(), count));
  return plan;
}

/// What the hosts say of the attempt's end.
struct Traces {
  std::optional<Ending> ending;
  bool is_deserted = false;
};

Traces find_traces(Visit& visit, const RunState& run, Duration patience) {
  const auto answers = visit.ask<Peeked>(
      [&](size_t host) {
        const std::string& spool = run.spools.at(host).folder;
        return Peek{{{spool + deputy::kResult, 0, kLargestFile}, {spool + deputy::kDeserted, 0, 0}}};
      },
      patience);
  Traces traces;
  for (const std::optional<Peeked>& answer : answers) {
    if (!answer) continue;
    if (!traces.ending) traces.ending = decode_ending(answer->chunks.at(0).bytes);
    traces.is_deserted = traces.is_deserted || answer->chunks.at(1).error.empty();
  }
  return traces;
}

}  // namespace

Follower::Follower(RunRecord& record, AgentImage agent) : record_(record), agent_(agent) {
  if (!std::exchange(record.state.is_handed_over, true))
    save_detachment(record.directory.path(), record.state);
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

bool Follower::take_output(size_t host, const Peeked& answer) {
  SpoolCursor& cursor = record_.state.spools[host];
  const int64_t newest = parse_integer(answer.chunks.at(0).bytes).value_or(0);
  std::string_view bytes = answer.chunks.at(1).bytes;
  const size_t before = bytes.size();
  while (std::optional<Output> output = deputy::take_spooled(bytes)) store(std::move(*output));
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
    if (const auto* notice = std::get_if<Notice>(&action)) record_.audience.on_notice(*notice);
    if (const auto* chief = std::get_if<NewChief>(&action);
        chief != nullptr && record_.output.size_of(chief->task))
      record_.audience.on_chief(chief->task);
  }
  record_.state.events_read += std::ssize(lines);
  save_detachment(record_.directory.path(), record_.state);
}

void Follower::catch_up(bool has_ended) {
  // A job that prints faster than this can read must not keep it here.
  const Time end = monotonic_now() + (has_ended ? kNever : 1s);
  for (bool more = true; more && monotonic_now() < end;) {
    const auto answers = visit_->ask<Peeked>(
        [&](size_t host) {
          const SpoolCursor& cursor = record_.state.spools[host];
          Peek order{{{cursor.folder + deputy::kNewestSegment, 0, 32},
                      {cursor.folder + deputy::segment_name(cursor.segment), cursor.offset, kChunkBytes}}};
          if (host == 0)
            order.ranges.push_back(
                {cursor.folder + run_file::kEvents, record_.state.events_read, kChunkBytes});
          return order;
        },
        kAnswerPatience);
    more = false;
    for (size_t host = 0; host < answers.size(); ++host) {
      if (const std::optional<Peeked>& answer = answers[host]) more = take_output(host, *answer) || more;
    }
    if (const std::optional<Peeked>& chiefs = answers[0]) {
      take_events(chiefs->chunks.at(2).bytes);
      more = more || std::ssize(chiefs->chunks[2].bytes) == kChunkBytes;
    }
  }
}

run::Seen Follower::look(int signal) {
  using run::Sight;
  const RunState& state = record_.state;
  if (!visit_ || !visit_->reached(0)) {
    visit_.reset();
    visit_ = std::make_unique<Visit>(state.plan, agent_);
  }
  const std::string& spool = state.spools[0].folder;
  const std::optional<Peeked> chiefs = visit_->ask<Peeked>(
      [&](size_t host) -> std::optional<Order> {
        if (host > 0) return std::nullopt;
        return Peek{{{spool + deputy::kResult, 0, kLargestFile}}, spool, signal};
      },
      kAnswerPatience)[0];
  Traces traces{chiefs ? decode_ending(chiefs->chunks.at(0).bytes) : std::nullopt};
  const bool is_live = chiefs && chiefs->is_live;
  if (!traces.ending && !is_live) traces = find_traces(*visit_, state, kAnswerPatience);
  catch_up(traces.ending.has_value());
  if (traces.ending) return {Sight::ended, traces.ending};
  if (chiefs) return {is_live ? Sight::running : Sight::vanished};
  return {traces.is_deserted ? Sight::chief_lost : Sight::unreachable, std::nullopt,
          visit_->trouble(0).value_or(Refused{}).reason};
}

void Follower::finish(const Ending& ending) {
  RunState& state = record_.state;
  Strings unread;
  for (size_t host = 0; host < state.spools.size(); ++host) {
    if (!visit_->reached(host)) unread.push_back(state.plan.hosts[host].name);
  }
  if (!unread.empty()) {
    record_.say(
        {Notice::Level::warning,
         {Problem::logs_incomplete, std::nullopt, unread[0],
          fmt::format("the end of the logs is missing for {}, which cannot be reached", join_some(unread))}});
  }
  state.result = ending;
  if (!save_detachment(record_.directory.path(), state)) return;
  // An agent exits just after the verdict, and its spool can only go then.
  const Time end = monotonic_now() + 3s;
  const auto is_live = [](const std::optional<Peeked>& answer) { return answer && answer->is_live; };
  while (std::ranges::any_of(
             visit_->ask<Peeked>(
                 [&](size_t host) { return Peek{.spool = state.spools[host].folder, .remove_spool = true}; },
                 kAnswerPatience),
             is_live) &&
         monotonic_now() < end)
    pause_for(20ms);
}

std::optional<std::string> ask_deputy(const RunState& run, AgentImage agent, int signal,
                                      const std::string& file) {
  const Plan chief = first_hosts(run.plan, 1);
  Visit visit(chief, agent);
  const std::string& spool = run.spools.at(0).folder;
  const auto peek = [&](int request) {
    const auto answer = visit.ask<Peeked>(
        [&](size_t) {
          return Peek{{{spool + deputy::kResult, 0, 1}, {spool + file, 0, file.empty() ? 0 : kLargestFile}},
                      spool,
                      request};
        },
        kRequestPatience)[0];
    if (!answer)
      throw std::runtime_error(fmt::format("cannot reach {}, which supervises the run: {}",
                                           chief.hosts[0].name, visit.trouble(0).value_or(Refused{}).reason));
    return *answer;
  };
  const int64_t before = peek(0).chunks.at(1).modified;
  const Time end = monotonic_now() + kRequestPatience;
  for (Peeked answer = peek(signal); answer.is_live && answer.chunks.at(0).bytes.empty(); answer = peek(0)) {
    if (file.empty() || answer.chunks.at(1).modified != before) return answer.chunks[1].bytes;
    if (monotonic_now() > end) throw std::runtime_error("the run does not answer");
    pause_for(20ms);
  }
  return std::nullopt;
}

std::optional<bool> is_deputy_live(const RunState& run, AgentImage agent) try {
  return ask_deputy(run, agent, 0, "").has_value();
} catch (const std::runtime_error&) {
  return std::nullopt;
}

std::optional<Ending> fetch_result(const RunState& run, AgentImage agent) {
  for (const size_t count : {size_t{1}, deputy::kResultKeepers}) {
    const Plan keepers = first_hosts(run.plan, count);
    Visit visit(keepers, agent);
    Traces traces = find_traces(visit, run, kRequestPatience);
    if (traces.ending || count >= run.plan.hosts.size()) return std::move(traces.ending);
  }
  return std::nullopt;
}

}  // namespace tpurun
