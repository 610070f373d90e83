// Failure: find the first cause, and stop the rest.
//
// A lost host comes first; then a signal; a worker's own error; a worker that left early; last the echoes.
// A clear cause ends the gathering at once. With only echoes the rest is stopped within a second, but the
// verdict waits until every host has answered or is lost.
#include <fmt/core.h>

#include <algorithm>

#include "launcher/supervisor/policies.h"
#include "launcher/supervisor/suspects.h"

namespace tpurun::supervision {
namespace {

using Order = Suspect::Order;

/// An error of no known kind may be the echo of a kill whose report is just behind it.
constexpr Duration kErrorGathering = 100ms;
constexpr Duration kAskAfter = 700ms;
constexpr Duration kEchoGathering = 1s;

std::string fold_echoes(const Job& job, const std::vector<Suspect>& suspects, std::optional<int> culprit) {
  std::vector<int> ranks;
  for (const Suspect& suspect : suspects) {
    if (suspect.order == Order::echo && suspect.task != culprit && suspect.finding.rank)
      ranks.push_back(suspect.task);
  }
  const bool others_run = std::ranges::any_of(
      job.workers(), [&](const TaskState& w) { return w.launched && !w.exit && w.id != culprit; });
  if (ranks.empty()) return others_run ? "the other workers are being stopped" : "";
  return fmt::format("{} then lost {} connection to it; all are being stopped", name_ranks(ranks),
                     ranks.size() == 1 ? "its" : "their");
}

void conclude(Job& job, Outcome outcome, int exit_code, Finding cause, const std::vector<Suspect>& suspects) {
  if (std::string note = fold_echoes(job, suspects, cause.rank); !note.empty())
    cause.notes.push_back(std::move(note));
  job.end(outcome, exit_code, std::move(cause));
}

void blame(Job& job, const Suspect& culprit, const std::vector<Suspect>& suspects) {
  job.tasks[static_cast<size_t>(culprit.task)].blamed = culprit.status;
  conclude(job, Outcome::failed, culprit.status.as_exit_code(), culprit.finding, suspects);
}

/// Nothing unless it was tpurun that went, and not the host.
std::optional<Finding> blame_own_absence(const Job& job, const HostState& host) {
  constexpr const char* kHint = "with --detach or `on_disconnect: continue`, a job goes on without tpurun";
  if (host.link != LinkState::lost) return std::nullopt;
  if (job.longest_absence >= job.plan.timeouts.host) {
    return Finding{.kind = "away",
                   .message = fmt::format("tpurun itself was away for {}, suspended or asleep, and after "
                                          "`timeouts.host` the hosts stop their workers",
                                          format_duration(job.longest_absence)),
                   .hint = kHint};
  }
  if (job.hosts.size() == 1 || std::ranges::count(job.hosts, LinkState::up, &HostState::link) > 0 ||
      host.trouble.value_or(Refused{}).kind != "host-lost")
    return std::nullopt;
  return Finding{.kind = "away",
                 .message = fmt::format("tpurun was away from all {} hosts at once, so it is probably this "
                                        "machine that was cut off; they stop their workers by themselves",
                                        job.hosts.size()),
                 .hint = kHint};
}

/// Whether there was one.
bool blame_lost_host(Job& job, const std::vector<Suspect>& suspects) {
  for (int i = 0; i < job.host_count(); ++i) {
    const auto& trouble = job.host(i).trouble;
    if (!trouble) continue;
    if (std::optional<Finding> own = blame_own_absence(job, job.host(i))) {
      job.end(Outcome::host_lost, exit_status::kHostLost, std::move(*own));
      return true;
    }
    const std::string& name = job.host_name(i);
    conclude(job, Outcome::host_lost, exit_status::kHostLost,
             {"host-lost", std::nullopt, name, fmt::format("{} was lost: {}", name, trouble->reason),
              "check the host, and run the job again"},
             suspects);
    return true;
  }
  return false;
}

/// When its main program ended with 0, if it has.
std::optional<Time> left_at(const TaskState& worker) {
  const auto& python = worker.python_success;
  const bool by_python =
      python && (python->what.own || worker.exited_ok() || worker.has_process(python->what.pid));
  if (worker.exited_badly() || (!by_python && !worker.exited_ok())) return std::nullopt;
  return by_python ? python->at : worker.exited_at;
}

}  // namespace

std::optional<Finding> name_leavers(const Job& job, Time before, const std::string& consequence) {
  std::vector<int> ranks;
  const TaskState* first = nullptr;
  for (const TaskState& worker : job.workers()) {
    if (left_at(worker).value_or(kNever) > before) continue;
    ranks.push_back(worker.id);
    if (first == nullptr || left_at(worker) < left_at(*first)) first = &worker;
  }
  if (first == nullptr) return std::nullopt;
  return job.finding("left-early", *first,
                     fmt::format("{} left early, with status 0, {}",
                                 ranks.size() == 1 ? job.name_of(*first) : name_ranks(ranks), consequence),
                     "every rank must make the same collective calls; look for an early exit, or for less "
                     "data on that rank");
}

void watch_for_failure(Job& job) {
  if ((job.phase <= Phase::running || job.failing_since) && end_if_cancelled(job)) return;
  std::vector<Suspect> suspects = find_failures(job);
  if (blame_lost_host(job, suspects) || suspects.empty()) return;
  const Time since = *(job.failing_since = job.failing_since.value_or(job.now));
  const bool others_run =
      std::ranges::any_of(job.tasks, [&](const TaskState& task) { return task.running() && !task.suspect; });
  const bool hurried = job.stop_signal || job.is_out_of_time();
  if (const Suspect& best = strongest(suspects); best.order != Order::echo) {
    const bool is_clear = best.order == Order::signal || !others_run;
    const Duration gathering =
        std::max(is_clear ? 0ms : kErrorGathering, job.plan.in_slurm ? kSlurmsSignalLag : 0ms);
    if (hurried || job.due(since + gathering)) blame(job, best, suspects);
    return;
  }

  if (others_run && !hurried && !job.due(since + kAskAfter)) return;
  const std::vector<Answer>* answers = job.consult(Ask::For::logs, since);
  if (answers == nullptr && !hurried) {
    if (job.due(since + kEchoGathering)) stop_all(job, job.plan.timeouts.kill);
    return;
  }
  if (const std::vector<Suspect> hidden = find_hidden_failures(job, answers); !hidden.empty())
    return blame(job, strongest(hidden), suspects);
  const Suspect& echo = strongest(suspects);
  if (std::optional<Finding> cause = name_leavers(job, job.now, "while the others still needed it")) {
    if (!echo.finding.evidence.empty())
      cause->evidence = {fmt::format("{}: {}", job.name_of(job.tasks[static_cast<size_t>(echo.task)]),
                                     echo.finding.evidence.back())};
    return conclude(job, Outcome::failed, exit_status::kFailed, std::move(*cause), suspects);
  }
  Suspect unexplained = echo;
  if (job.layout.world_size > 1)
    unexplained.finding.notes.emplace_back("no other worker or host had failed before it");
  blame(job, unexplained, {});
}

}  // namespace tpurun::supervision
