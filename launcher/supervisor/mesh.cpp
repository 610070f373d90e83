// The mesh master hang: every process that still runs waits for a rendezvous to which nobody can come.
//
// It is a success when two of three signs say that training is over: the chief has exited 0, the job wrote
// a file, and at least as many peers have exited 0 as are waiting. A process that never had peers needs
// its declared outputs instead. Any other such wait that has lost a peer is a stall after `linger`.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>
#include <span>

#include "launcher/diagnosis/evidence.h"
#include "launcher/diagnosis/stacks.h"
#include "launcher/supervisor/policies.h"
#include "launcher/supervisor/suspects.h"

namespace tpurun::supervision {
namespace {

/// The line comes before the attempt to connect, which in a healthy run succeeds at once.
constexpr Duration kSettle = 2s;

struct Census {
  int waiting = 0, succeeded = 0, failed = 0, unaccounted = 0;
  bool had_peers = false;
  std::vector<int> ranks;  ///< Those that wait.
};

bool is_waiter(const TaskState& task, const ProcessView& process) {
  return !process.busy && (process.idle_since_mesh_line || task.in_mesh_rendezvous.contains(process.pid));
}

/// Adds the task's waiters. False if it has none, or has anything else that is part of the work.
bool count_waiters(const TaskState& task, Census& census) {
  const std::vector<ProcessView>& processes = task.activity.processes;
  std::set<int> waiters_and_children;
  std::set<int> waiters_and_parents;
  for (const ProcessView& process : processes) {
    const bool below = waiters_and_children.contains(process.parent);
    if (below || is_waiter(task, process)) waiters_and_children.insert(process.pid);
    if (!below && is_waiter(task, process)) waiters_and_parents.insert(process.pid);
  }
  census.waiting += static_cast<int>(waiters_and_parents.size());
  std::map<int, const ProcessView*> groups;
  for (const ProcessView& process : std::views::reverse(processes)) {
    if (!waiters_and_parents.contains(process.pid)) continue;
    waiters_and_parents.insert(process.parent);
    if (process.peer_group != 0) groups[process.peer_group] = &process;
  }
  for (const ProcessView& process : processes) {
    if (process.busy || process.disk_wait || process.unseen) return false;
    const bool counted =
        waiters_and_parents.contains(process.pid) || waiters_and_children.contains(process.pid);
    if (!counted && (process.engaged || groups.contains(process.peer_group))) return false;
  }
  for (const auto& [group, member] : groups) {
    census.had_peers = true;
    census.succeeded += member->peers_succeeded;
    census.failed += member->peers_failed;
    census.unaccounted += member->peers_unaccounted;
  }
  census.ranks.push_back(task.id);
  return !waiters_and_parents.empty() && !task.activity.beating;
}

/// Nothing unless all that is left of the job waits for the mesh.
std::optional<Census> take_census(const Job& job) {
  Census census{.had_peers = job.layout.world_size > 1};
  for (const TaskState& worker : job.workers()) {
    const bool leftovers_matter =
        worker.alive() && !worker.kill_at && (!worker.leftovers_idle.since || worker.leftovers_have_worked);
    if (worker.running() || leftovers_matter) {
      if (!count_waiters(worker, census)) return std::nullopt;
    } else if (worker.exited_ok()) {
      ++census.succeeded;
    }
  }
  return census.waiting > 0 ? std::optional(census) : std::nullopt;
}

/// A stack dump disturbs a program, so it is only taken of a mesh user that idles with someone gone.
void look_for_waits_in_stacks(Job& job) {
  Time idle_since{};
  bool uses_mesh = false;
  bool someone_left = false;
  for (const TaskState& worker : job.workers()) {
    someone_left = someone_left || worker.exited_ok() ||
                   std::ranges::any_of(worker.activity.processes,
                                       [](auto& p) { return p.peers_succeeded + p.peers_unaccounted > 0; });
    if (!worker.running()) continue;
    uses_mesh = uses_mesh || worker.reached(Milestone::Kind::uses_mesh);
    idle_since = std::max(idle_since, worker.idle.end(0ms));
  }
  if (!uses_mesh || !job.due(idle_since + (someone_left ? 1s : job.plan.finish.linger))) return;
  const auto* answers = job.consult(Ask::For::stacks, idle_since);
  for (const Answer& answer : answers != nullptr ? std::span(*answers) : std::span<const Answer>()) {
    for (const TaskAnswer& task : answer.tasks) {
      for (const ProcessStack& stack : task.stacks) {
        if (is_in_mesh_rendezvous(stack))
          job.tasks[static_cast<size_t>(task.task)].in_mesh_rendezvous.insert(stack.pid);
      }
    }
  }
}

struct Evidence {
  Strings files;
  bool crash_in_log = false;
  bool outputs_written = false;
};

Evidence weigh(const Job& job, const std::vector<Answer>& answers) {
  Evidence evidence{.outputs_written = !job.plan.outputs.empty() && !check_outputs(job, answers)};
  for (const DeclaredOutput& output : job.plan.outputs) {
    if (evidence.outputs_written) evidence.files.push_back(output.pattern);
  }
  for (const Answer& answer : answers) {
    for (const std::string& file : answer.saved_files) {
      if (std::ranges::count(evidence.files, file) == 0 && evidence.files.size() < 100)
        evidence.files.push_back(file);
    }
    for (const TaskAnswer& task : answer.tasks) {
      for (const char* sign : {"Traceback (most recent", "Segmentation fault", "Aborted", "Killed"}) {
        evidence.crash_in_log = evidence.crash_in_log || contains(task.tail, sign);
      }
    }
  }
  return evidence;
}

/// Who waits and where. Nothing until the stacks are in.
std::optional<Finding> describe_wait(Job& job, const Census& census, Time not_before) {
  const auto* answers = job.consult(Ask::For::stacks, not_before);
  if (answers == nullptr) return std::nullopt;
  const std::vector<TaskAnswer> waiting =
      answers_of(*answers, [&](TaskId task) { return std::ranges::binary_search(census.ranks, task); });
  const TaskState& first = job.tasks[static_cast<size_t>(census.ranks.front())];
  const std::string who =
      census.ranks.size() == 1 ? job.name_of(first) + " waits" : name_ranks(census.ranks) + " wait";
  Finding finding = job.finding("mesh-wait", first, who + " for the mesh master", kMeshHint);
  finding.evidence = stack_lines(group_stacks(waiting));
  return finding;
}

void succeed(Job& job, const Census& census, const Evidence& evidence, Finding warning) {
  warning.message = fmt::format("training is over, but {} and nobody can come; the code after that never ran",
                                warning.message);
  if (!evidence.files.empty()) warning.notes.push_back("written: " + join_some(evidence.files, 8));
  if (census.unaccounted > 0)
    warning.notes.push_back(fmt::format("the statuses of {} were not seen; the logs show no failure",
                                        counted(static_cast<size_t>(census.unaccounted), "peer")));
  job.warn(std::move(warning));
  stop_all(job, job.plan.timeouts.kill);
}

void give_up(Job& job, const Census& census, const Evidence& evidence, Finding cause) {
  for (TaskState& worker : job.workers()) {
    if (!worker.python_failure || census.failed == 0 || !worker.alive()) continue;
    const Suspect peer = suspect_python(job, worker, *worker.python_failure);
    worker.blamed = peer.status;
    return job.end(Outcome::failed, peer.status.as_exit_code(), peer.finding);
  }
  if (auto leavers = name_leavers(job, job.now, "and " + cause.message)) {
    leavers->evidence = cause.evidence;
    leavers->hint = cause.hint;
    cause = *leavers;
  } else if (census.had_peers) {
    cause.message += fmt::format(", but {} of the processes started with it are gone",
                                 census.succeeded + census.failed + census.unaccounted);
  }
  if (job.plan.finish.when == Finish::When::all)
    cause.notes.emplace_back("`finish.when: all` accepts only every worker's own exit");
  if (!evidence.files.empty() && job.plan.outputs.empty() && !census.had_peers) {
    cause.hint += fmt::format("\nit wrote {}; if that is all its work, say so with `outputs: [{}]`",
                              join_some(evidence.files), evidence.files.front());
  }
  job.end(Outcome::stalled, exit_status::kTimedOut, std::move(cause));
}

}  // namespace

bool waits_for_mesh(const TaskState& task) {
  return std::ranges::any_of(task.activity.processes,
                             [&](const ProcessView& process) { return is_waiter(task, process); });
}

void watch_for_mesh_wait(Job& job) {
  if (!take_census(job)) look_for_waits_in_stacks(job);
  const std::optional<Census> census = take_census(job);
  const int gone = census ? census->succeeded + census->failed + census->unaccounted : 0;
  // With everyone still there, the rendezvous may yet be met.
  if (!census || (census->had_peers && gone == 0)) return job.mesh_wait_since.reset();
  const Time since = *(job.mesh_wait_since = job.mesh_wait_since.value_or(job.now));
  const Time settled = since + (census->had_peers ? kSettle : std::max(kSettle, job.plan.finish.linger));
  const auto* answers = job.due(settled) ? job.consult(Ask::For::saved_files, settled) : nullptr;
  if (answers == nullptr) return;

  const Evidence evidence = weigh(job, *answers);
  const bool failed = census->failed > 0 || (census->unaccounted > 0 && evidence.crash_in_log) ||
                      std::ranges::any_of(job.workers(), &TaskState::hangs_after_failure);
  const std::array signs{job.tasks[0].exited_ok(), !evidence.files.empty(),
                         census->succeeded + census->unaccounted >= census->waiting};
  const bool over = census->had_peers ? std::ranges::count(signs, true) >= 2 : evidence.outputs_written;
  const bool succeeds = over && !failed && job.plan.finish.when != Finish::When::all;
  // A job that is declared finished ends by that rule.
  if (!succeeds && (job.declared_at || !job.due(since + job.plan.finish.linger))) return;
  if (auto finding = describe_wait(job, *census, settled))
    (succeeds ? succeed : give_up)(job, *census, evidence, std::move(*finding));
}

}  // namespace tpurun::supervision
