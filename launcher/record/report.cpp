#include "launcher/record/report.h"

#include <array>

#include <fmt/core.h>
#include "launcher/record/json.h"

namespace tpurun {
namespace {

std::string iso_time(std::time_t time) {
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&time, &parts));
  return text.data();
}

Json rank_json(const RankSummary& rank) {
  constexpr std::array kStates{"succeeded", "failed", "stopped", "lost", "not-started"};
  Json json{{"rank", rank.rank}, {"host", rank.host}, {"state", kStates.at(static_cast<size_t>(rank.state))}};
  add_status(json, rank.status);
  json["device"] = text_or_null(rank.device);
  json["process_index"] = value_or_null(rank.process_index);
  json["log"] = rank.state == RankState::not_started ? Json() : Json(rank_log_name(rank.rank));
  return json;
}

Json output_json(const MadeFile& file) {
  return {{"path", file.name},
          {"host", file.host},
          {"bytes", file.bytes},
          {"hash", hash_json(file.hash)},
          {"to", text_or_null(file.to)}};
}

Json checkpoint_json(const std::optional<CheckpointFacts>& facts) {
  if (!facts) return {};
  return {{"age", seconds(facts->age)}, {"rests_on", basis_name(facts->basis)}, {"safe", facts->is_safe}};
}

/// Every second of the run is in exactly one place.
Json time_json(const RunFacts& run, const Ending& last) {
  std::vector<run::Stint> stints = run.stints;
  std::vector<Verdict> verdicts = run.earlier_attempts;
  stints.resize(verdicts.size());
  stints.push_back(run::stint_of(last, run.origin));
  verdicts.push_back(last.verdict);
  // Each moment is kept in its order, since some are estimates, and earlier releases stored fewer.
  Time at{};
  const auto until = [&](Time moment) {
    const Time before = std::exchange(at, std::clamp(moment, at, std::max(at, run.length)));
    return at - before;
  };
  const auto first_step = [](const run::Stint& stint) { return std::max(stint.stepped, stint.from); };
  const Duration starting = until(first_step(stints[0]));
  Duration training{};
  Json lost = Json::array();
  for (size_t i = 0; i < stints.size(); ++i) {
    training += until(stints[i].until);
    if (!verdicts[i].cause()) continue;
    const run::Stint next = i + 1 < stints.size() ? stints[i + 1] : run::Stint{run.length};
    const Time began = at;
    Json& loss = lost.emplace_back(Json{{"attempt", i}, {"kind", problem_name(verdicts[i].kind())}});
    for (const auto& [part, end] : {std::pair("redone", stints[i].faulted),
                                    {"noticing", stints[i].noticed},
                                    {"restoring", next.from},
                                    {"starting", first_step(next)}})
      loss[part] = seconds(until(end));
    loss["seconds"] = seconds(at - began);
  }
  return {{"starting", seconds(starting)},
          {"training", seconds(training)},
          {"lost", lost},
          {"ending", seconds(until(run.length))}};
}

}  // namespace

void note_hosts(RunFacts& run, const Plan& plan) {
  run.hosts.clear();
  for (const Host& host : plan.hosts) run.hosts.push_back(host.name);
}

const char* outcome_name(Outcome outcome) {
  constexpr std::array kNames{"succeeded", "failed",      "stalled",     "timed-out",
                              "host-lost", "not-started", "interrupted", "preempted"};
  return kNames.at(static_cast<size_t>(outcome));
}

std::string rank_log_name(Rank rank) { return "rank-" + std::to_string(number(rank)) + ".log"; }

TaskLabel worker_label(Rank rank, const std::string& host) {
  return {task_of(rank), std::to_string(number(rank)), host, rank_log_name(rank)};
}

TaskLabel task_label(TaskId task, const std::string& service, size_t index, const std::string& host) {
  if (service.empty()) return worker_label(rank_of(task), host);
  return {task, service, host, "service-" + service + "-" + std::to_string(index) + ".log"};
}

Json hash_json(std::optional<uint64_t> hash) { return hash ? Json(fmt::format("{:016x}", *hash)) : Json(); }

Json finding_json(const Finding& finding) {
  return {{"kind", problem_name(finding.kind)},
          {"rank", value_or_null(finding.rank)},
          {"host", text_or_null(finding.host)},
          {"message", finding.message},
          {"hint", text_or_null(finding.hint)},
          {"evidence", finding.evidence},
          {"notes", finding.notes}};
}

Finding finding_of(const Json& json) {
  const auto text = [&](const char* key) {
    return json.at(key).is_null() ? "" : json.at(key).get<std::string>();
  };
  return {problem_named(text("kind")),
          json.at("rank").is_null() ? std::nullopt : std::optional(json.at("rank").get<Rank>()),
          text("host"),
          text("message"),
          text("hint"),
          json.at("evidence"),
          json.at("notes")};
}

void add_status(Json& json, const std::optional<Status>& status) {
  json["exit_code"] = status && status->signal == 0 ? Json(status->code) : Json();
  json["signal"] = status && status->signal != 0 ? Json(signal_name(status->signal)) : Json();
}

std::string report_json(const RunFacts& run, const std::optional<Verdict>& verdict, const Summary& summary) {
  const std::optional<Finding> cause = verdict ? verdict->cause() : std::nullopt;
  Json report{{"format", 1},
              {"run_id", run.id},
              {"name", run.name},
              {"command", run.command.empty() ? Json() : command_json(run.command)},
              {"hosts", run.hosts},
              {"git", run.git.commit.empty()
                          ? Json()
                          : Json{{"commit", run.git.commit}, {"dirty", value_or_null(run.git.is_dirty)}}},
              {"data", Json::array()},
              {"outcome", verdict ? outcome_name(verdict->outcome()) : "running"},
              {"exit_code", verdict ? Json(verdict->exit_code()) : Json()},
              {"started", iso_time(run.started)},
              {"seconds", seconds(run.length)},
              {"queued", seconds(run.queued)},
              {"time", verdict ? time_json(run, {*verdict, summary}) : Json()},
              {"attempts", run.attempts},
              {"earlier_attempts", Json::array()},
              {"cause", cause ? finding_json(*cause) : Json()},
              {"checkpoint", checkpoint_json(summary.checkpoint)},
              {"warnings", Json::array()},
              {"ranks", Json::array()},
              {"outputs", mapped(run.outputs, output_json)}};
  for (const DataSet& set : run.data)
    report["data"].push_back({{"from", set.from},
                              {"to", set.to},
                              {"hash", set.hash == 0 ? Json() : hash_json(set.hash)},
                              {"files", set.files},
                              {"bytes", set.bytes}});
  for (const Verdict& earlier : run.earlier_attempts) {
    report["earlier_attempts"].push_back({{"outcome", outcome_name(earlier.outcome())},
                                          {"exit_code", earlier.exit_code()},
                                          {"seconds", seconds(earlier.at())},
                                          {"cause", finding_json(earlier.cause().value_or(Finding{}))}});
  }
  for (const Finding& warning : summary.warnings) report["warnings"].push_back(finding_json(warning));
  for (const RankSummary& rank : summary.ranks) report["ranks"].push_back(rank_json(rank));
  return dump(report, 2);
}

std::string describe_live_status(const RunFacts& run, const LiveStatus& live, const Summary& summary) {
  if (live.what == Ask::For::stacks) {
    const std::string stacks = live.stacks.empty() ? "no worker is running" : join(live.stacks, "\n");
    return (live.waits.empty() ? "" : live.waits + "\n") + stacks + "\n";
  }
  Json status = Json::parse(report_json(run, std::nullopt, summary));
  status["waits"] = text_or_null(live.waits);
  status["straggler"] = text_or_null(live.straggler);
  status["maintenance"] = text_or_null(live.maintenance);
  status["gpus"] = Json::array();
  for (const auto& [host, gpu] : live.gpus)
    status["gpus"].push_back({{"host", host},
                              {"index", gpu.index},
                              {"percent", value_or_null(gpu.percent)},
                              {"memory_bytes", gpu.memory_bytes},
                              {"total_bytes", gpu.total_bytes}});
  status["checkpoint_age"] = summary.safe_checkpoint ? Json(seconds(summary.safe_checkpoint->age)) : Json();
  for (const RankSummary& rank : summary.ranks) {
    if (rank.state == RankState::stopped && !rank.status)
      status["ranks"][static_cast<size_t>(rank.rank)]["state"] = "running";
  }
  for (const TaskAnswer& worker : live.workers) {
    status["ranks"][static_cast<size_t>(worker.task)].update(
        {{"cpu_percent", worker.cpu_percent},
         {"memory_bytes", worker.memory_bytes},
         {"step", text_or_null(worker.step)},
         {"seconds_left", worker.time_left ? Json(seconds(*worker.time_left)) : Json()},
         {"collectives_per_second", value_or_null(worker.collectives_per_second)},
         {"last_line", text_or_null(worker.tail)},
         {"last_line_age", worker.tail.empty() ? Json() : Json(seconds(worker.tail_age))}});
  }
  return dump(status);
}

}  // namespace tpurun
