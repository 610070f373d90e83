// The mesh master hang: every process that still runs waits for a rendezvous to which nobody can come.
//
// Training is over if the job has written a file or was declared finished, and either the chief has exited 0
// or at least as many peers have exited 0 as are waiting. A process that never had peers needs its declared
// outputs instead. Any other such wait that has lost a peer is a stall after `linger`.
#include <fmt/core.h>

#include <map>
#include <set>

#include "launcher/diagnosis/stacks.h"
#include "launcher/supervisor/policies/suspects.h"
#include "launcher/supervisor/process_tree.h"

namespace tpurun::supervision {
namespace {

/// The line comes before the attempt to connect, which in a healthy run succeeds at once.
constexpr Duration kSettle = 2s;

struct Census {
  int waiting = 0, succeeded = 0, failed = 0, unaccounted = 0;
  bool had_peers = false;
  bool spins = false;  ///< Such a thread may also be packing up a save.
  Ranks ranks;         ///< Those that wait.

  int gone() const { return succeeded + failed + unaccounted; }
};

bool is_waiter(const ProcessView& process) {
  return (!process.busy || process.polls) && (process.idle_since_mesh_line || process.in_mesh_call);
}

/// The waiters of one task, and how the processes that were started with them have ended.
Census count_waiters(const Processes& processes) {
  Census census;
  std::set<int> at_or_below;
  std::set<int> at_or_above;
  for (const ProcessView& process : processes) {
    const bool is_below = at_or_below.contains(process.parent);
    if (is_below || is_waiter(process)) at_or_below.insert(process.pid);
    if (!is_below && is_waiter(process)) at_or_above.insert(process.pid);
  }
  census.waiting = static_cast<int>(at_or_above.size());
  std::map<int, const ProcessView*> groups;
  for (const ProcessView& process : std::views::reverse(processes)) {
    if (!at_or_above.contains(process.pid)) continue;
    at_or_above.insert(process.parent);
    if (process.peer_group != 0) groups[process.peer_group] = &process;
  }
  for (const auto& [group, member] : groups) {
    census.had_peers = true;
    census.succeeded += member->peers_succeeded;
    census.failed += member->peers_failed;
    census.unaccounted += member->peers_unaccounted;
  }
  return census;
}

bool only_waits(const Job& job, const TaskState& worker) {
  // A thread that polls, as libtpu's may, ends no wait for the mesh.
  Processes processes = worker.activity.processes;
  for (ProcessView& process : processes) process.busy = process.busy && !process.polls;
  const auto may_work = [](const ProcessView& process) { return is_at_work(process) || process.unseen; };
  return !worker.activity.beating && none_of(processes, may_work) &&
         nothing_matters_but(processes, is_waiter, job.plan.launcher != Launcher::tpurun);
}

/// Everyone who comes to a rendezvous prints the line. So if those who have gone printed it as often as the
/// waiter did, the rendezvous was met, and the waiter only rests after it.
bool was_met(const TaskState& worker, const Census& own, int lines_of_finished_ranks) {
  if (any_of(worker.activity.processes, &ProcessView::in_mesh_call)) return false;
  const int lines = worker.activity.mesh_lines;
  if (own.gone() > 0) return lines > 0 && lines % (own.waiting + own.gone()) == 0;
  return lines_of_finished_ranks > 0 && lines <= lines_of_finished_ranks;
}

bool has_only_restful_leftovers(const TaskState& worker) {
  const auto may_work = [](const auto& entry) { return entry.second == Prospect::work; };
  return worker.activity.after_exit && none_of(prospects_of(worker.activity.processes), may_work);
}

/// Nothing unless all that is left of the job waits for the mesh.
std::optional<Census> take_census(const Job& job) {
  if (none_of(job.workers(), waits_for_mesh)) return std::nullopt;
  int lines_of_finished_ranks = 0;
  for (const TaskState& worker : job.workers()) {
    if (worker.exit && worker.empty)
      lines_of_finished_ranks = std::max(lines_of_finished_ranks, worker.exit->mesh_lines);
  }
  Census census{.had_peers = job.layout.world_size > 1};
  for (const TaskState& worker : job.workers()) {
    if (!worker.running() && !waits_for_mesh(worker)) {
      if (worker.has_leftovers() && !has_only_restful_leftovers(worker)) return std::nullopt;
      census.succeeded += worker.exited_ok() ? 1 : 0;
      continue;
    }
    const Census own = count_waiters(worker.activity.processes);
    if (!only_waits(job, worker) || was_met(worker, own, lines_of_finished_ranks)) return std::nullopt;
    census.waiting += own.waiting;
    census.succeeded += own.succeeded;
    census.failed += own.failed;
    census.unaccounted += own.unaccounted;
    census.had_peers = census.had_peers || own.had_peers;
    census.spins = census.spins || any_of(worker.activity.processes, &ProcessView::spins);
    census.ranks.push_back(worker.rank());
  }
  return census;
}

struct Traces {
  Strings files;
  bool crash_in_log = false;
  bool outputs_written = false;
};

Traces read_traces(const Job& job, const Answers& answers) {
  Traces traces{.outputs_written = !job.plan.outputs.empty() && !check_outputs(job, answers)};
  for (const DeclaredOutput& output : job.plan.outputs) {
    if (traces.outputs_written) traces.files.push_back(output.pattern);
  }
  for (const Answer& answer : answers) {
    for (const std::string& file : answer.saved_files) {
      if (!has(traces.files, file) && traces.files.size() < 100) traces.files.push_back(file);
    }
    for (const TaskAnswer& task : answer.tasks) {
      for (const char* sign : {"Traceback (most recent", "Segmentation fault", "Aborted", "Killed"})
        traces.crash_in_log = traces.crash_in_log || contains(task.tail, sign);
    }
  }
  return traces;
}

bool has_failed(const Job& job, const Census& census, const Traces& traces) {
  const auto holds_failure = [](const TaskState& w) {
    return w.hangs_after_failure() || (w.alive() && !w.pool_failures.empty());
  };
  return census.failed > 0 || (census.unaccounted > 0 && traces.crash_in_log) ||
         any_of(job.workers(), holds_failure);
}

bool is_training_over(const Job& job, const Census& census, const Traces& traces) {
  if (job.accepts_only_exits() || has_failed(job, census, traces)) return false;
  if (!census.had_peers) return traces.outputs_written;
  const bool has_saved = !traces.files.empty() || job.declared;
  const bool most_have_finished = census.succeeded + census.unaccounted >= census.waiting;
  return has_saved && (job.tasks[0].exited_ok() || most_have_finished);
}

Finding describe_wait(const Job& job, const Census& census, const Answers& stacks) {
  const TaskState& first = job.worker(census.ranks.front());
  const std::string who =
      census.ranks.size() == 1 ? job.name_of(first) + " waits" : name_ranks(census.ranks) + " wait";
  Finding finding = job.finding(Problem::mesh_wait, first, who + " for the mesh master", kMeshHint);
  finding.evidence = stack_lines(group_stacks(answers_of(stacks, census.ranks)));
  return finding;
}

Findings dismiss_waiters(const Census& census, const Traces& traces, Finding warning) {
  warning.message = fmt::format("training is over, but {} and nobody can come; the code after that never ran",
                                warning.message);
  if (!traces.files.empty()) warning.notes.push_back("written: " + join_some(traces.files, 8));
  if (census.unaccounted > 0)
    warning.notes.push_back(fmt::format("the statuses of {} were not seen; the logs show no failure",
                                        counted(static_cast<size_t>(census.unaccounted), "peer")));
  Dismissal dismissal{.notice = Notice{Notice::Level::warning, std::move(warning)}};
  for (const Rank rank : census.ranks) dismissal.workers.push_back({rank, Evidence::mesh_signs, Rest::stuck});
  return {.dismissals = {std::move(dismissal)}};
}

Fault give_up(const Job& job, const Census& census, const Traces& traces, Finding cause) {
  for (const TaskState& worker : job.workers()) {
    if (!worker.alive()) continue;
    if (!worker.pool_failures.empty()) return fault_of(suspect_pool(job, worker, worker.pool_failures[0]));
    if (worker.python_failure && census.failed > 0)
      return fault_of(suspect_python(job, worker, *worker.python_failure));
  }
  if (auto leavers = name_leavers(job, "and " + cause.message)) {
    leavers->evidence = cause.evidence;
    leavers->hint = cause.hint;
    cause = *leavers;
  } else if (census.had_peers) {
    cause.message += fmt::format(", but {} of the processes started with it are gone", census.gone());
  }
  if (job.accepts_only_exits())
    cause.notes.emplace_back("`finish.when: all` accepts only every worker's own exit");
  if (traces.files.empty())
    cause.notes.emplace_back("the job has written no file that shows it has finished");
  if (!traces.files.empty() && job.plan.outputs.empty() && !census.had_peers) {
    cause.hint += fmt::format("\nit wrote {}; if that is all its work, say so with `outputs: [{}]`",
                              join_some(traces.files), traces.files.front());
  }
  return {Outcome::stalled, std::move(cause)};
}

class MeshPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override {
    const std::optional<Census> census = take_census(job);
    // With everyone still there, the rendezvous may yet be met.
    waiting_.set(census && (!census->had_peers || census->gone() > 0), job.now);
    if (!census) return {};
    const Duration linger = job.plan.finish.linger;
    const Time settled = waiting_.end(
        census->had_peers && !census->spins ? kSettle : std::max(kSettle, linger), job.all_heard_since);
    const Answers* files = clerk.due(settled) ? clerk.consult(Ask::For::saved_files, settled) : nullptr;
    if (files == nullptr) return {};

    const Traces traces = read_traces(job, *files);
    if (is_training_over(job, *census, traces)) {
      const Answers* stacks = clerk.consult(Ask::For::last_stacks, settled);
      if (stacks == nullptr) return {};
      return dismiss_waiters(*census, traces, describe_wait(job, *census, *stacks));
    }
    // Workers whose work is known to be over go by that rule, unless a peer of theirs has failed.
    const auto is_done = [&](Rank rank) { return done_since(job, job.worker(rank)) < kNever; };
    const bool is_released = (job.declared || all_of(census->ranks, is_done)) && census->failed == 0;
    if (is_released || !clerk.due(waiting_.end(linger, job.all_heard_since))) return {};
    return found_with_stacks([waiters = *census, traces](const Job& later, const Answers& stacks) {
      return give_up(later, waiters, traces, describe_wait(later, waiters, stacks));
    });
  }

 private:
  Spell waiting_;
};

}  // namespace

bool waits_for_mesh(const TaskState& task) {
  return task.alive() && !task.kill_at && any_of(task.activity.processes, is_waiter);
}

PolicyPtr mesh_policy() { return std::make_unique<MeshPolicy>(); }

}  // namespace tpurun::supervision
