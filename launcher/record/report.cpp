#include "launcher/record/report.h"

#include <array>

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

}  // namespace

const char* outcome_name(Outcome outcome) {
  constexpr std::array kNames{"succeeded", "failed",      "stalled",     "timed-out",
                              "host-lost", "not-started", "interrupted", "preempted"};
  return kNames.at(static_cast<size_t>(outcome));
}

std::string rank_log_name(int rank) { return "rank-" + std::to_string(rank) + ".log"; }

Json finding_json(const Finding& finding) {
  return {{"kind", finding.kind},
          {"rank", value_or_null(finding.rank)},
          {"host", text_or_null(finding.host)},
          {"message", finding.message},
          {"hint", text_or_null(finding.hint)},
          {"evidence", finding.evidence},
          {"notes", finding.notes}};
}

void add_status(Json& json, const std::optional<Status>& status) {
  json["exit_code"] = status && status->signal == 0 ? Json(status->code) : Json();
  json["signal"] = status && status->signal != 0 ? Json(signal_name(status->signal)) : Json();
}

std::string report_json(const RunFacts& run, const Summary& summary) {
  const Verdict& verdict = summary.verdict;
  Json report{{"format", 1},
              {"run_id", run.id},
              {"name", run.name},
              {"outcome", outcome_name(verdict.outcome)},
              {"exit_code", verdict.exit_code},
              {"started", iso_time(run.started)},
              {"seconds", seconds(run.length)},
              {"attempts", 1},
              {"cause", verdict.cause ? finding_json(*verdict.cause) : Json()},
              {"warnings", Json::array()},
              {"ranks", Json::array()}};
  for (const Finding& warning : summary.warnings) report["warnings"].push_back(finding_json(warning));
  for (const RankSummary& rank : summary.ranks) report["ranks"].push_back(rank_json(rank));
  return dump(report, 2);
}

}  // namespace tpurun
