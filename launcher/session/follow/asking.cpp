#include "launcher/session/follow/asking.h"

#include <fmt/core.h>

#include "base/interruption.h"
#include "launcher/detached/spool.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

constexpr Duration kRequestTimeout = 10s;

Plan first_hosts(Plan plan, size_t count) {
  plan.hosts.resize(std::min(plan.hosts.size(), count));
  return plan;
}

}  // namespace

std::optional<std::string> ask_replica(const RunState& stored, AgentImages agent, int signal,
                                       const std::string& file) {
  const LatestRound latest = find_latest_round(stored, agent, signal == run_request::kStop ? signal : 0);
  const RunState& run = latest.state;
  std::optional<std::string> between =
      latest.may_go_on && file.empty() ? std::optional<std::string>("") : std::nullopt;
  if (latest.ending) return between;
  const Plan chief = first_hosts(run.plan, 1);
  Visit visit(chief, agent);
  const std::string& spool = run.spools.at(0).folder;
  const auto read_files = [&](int request) {
    const auto answer = visit.ask<FilesRead>(
        [&](size_t) {
          return ReadFiles{{{spool + detached::kResult, 0, 1},
                            {spool + file, 0, file.empty() ? 0 : detached::kLargestFile}},
                           spool,
                           request};
        },
        kRequestTimeout)[0];
    if (!answer)
      throw std::runtime_error(fmt::format("cannot reach {}, which supervises the run: {}",
                                           chief.hosts[0].name, visit.trouble(0).value_or(Refused{}).reason));
    return *answer;
  };
  const int64_t before = read_files(0).chunks.at(1).modified;
  const Time end = monotonic_now() + kRequestTimeout;
  for (FilesRead answer = read_files(signal); answer.is_live && answer.chunks.at(0).bytes.empty();
       answer = read_files(0)) {
    if (file.empty() || answer.chunks.at(1).modified != before) return answer.chunks[1].bytes;
    if (monotonic_now() > end) throw std::runtime_error("the run does not answer");
    pause_for(20ms);
  }
  return between;
}

std::optional<bool> is_replica_live(const RunState& run, AgentImages agent) try {
  return ask_replica(run, agent, 0, "").has_value();
} catch (const std::runtime_error&) {
  return std::nullopt;
}

std::optional<Ending> fetch_result(RunState& run, AgentImages agent) {
  LatestRound latest = find_latest_round(run, agent);
  run = std::move(latest.state);
  if (latest.may_go_on || latest.ending) return latest.may_go_on ? std::nullopt : latest.ending;
  for (const size_t count : {size_t{1}, detached::kResultCopies}) {
    const Plan keepers = first_hosts(run.plan, count);
    const auto answers = Visit(keepers, agent)
                             .ask<FilesRead>(
                                 [&](size_t host) {
                                   return ReadFiles{{{run.spools.at(host).folder + detached::kResult, 0,
                                                      detached::kLargestFile}}};
                                 },
                                 kRequestTimeout);
    for (const std::optional<FilesRead>& answer : answers) {
      if (std::optional<Ending> ending = answer ? decode_ending(answer->chunks.at(0).bytes) : std::nullopt)
        return ending;
    }
    if (count >= run.plan.hosts.size()) break;
  }
  return std::nullopt;
}

}  // namespace tpurun
