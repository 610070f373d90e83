// Finishing: every worker's command has exited 0, or the job has been declared finished.
// Idleness alone never makes a success. It only says when a worker whose work is known to be over may go.
#include <fmt/core.h>

#include <algorithm>

#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

using Kind = Milestone::Kind;

constexpr Duration kFinishFileRetry = 1s;

bool accepts_declarations(const Job& job) { return job.plan.finish.when != Finish::When::all; }

/// The file must be closed on every host, since they may share the folder.
bool finish_file_written(Job& job) {
  if (!job.finish_file_seen || !job.due(*job.finish_file_seen)) return false;
  const auto* answers = job.consult(Ask::For::declared_files, *job.finish_file_seen);
  if (answers == nullptr) return false;
  if (std::ranges::max(*answers, {}, &Answer::finish_file).finish_file == FileState::written) return true;
  job.finish_file_seen = job.now + kFinishFileRetry;
  job.due(job.now + kFinishFileRetry);
  return false;
}

/// Why the job counts as finished; empty if it does not.
std::string find_declaration(Job& job) {
  const Finish& finish = job.plan.finish;
  if (finish.when == Finish::When::chief && job.chief &&
      job.tasks[static_cast<size_t>(*job.chief)].exited_ok())
    return "the chief has exited 0";
  for (const TaskState& worker : job.workers()) {
    if (worker.reached(Kind::awaited))
      return fmt::format("{} has printed the finish line", job.name_of(worker));
  }
  return finish_file_written(job) ? finish.file + " has been written" : "";
}

/// Since when its work is known to be over.
std::optional<Time> released_at(const Job& job, const TaskState& worker) {
  const std::optional<Time> done =
      accepts_declarations(job) ? worker.reached_at(Kind::said_done) : std::nullopt;
  return done && job.declared_at ? std::min(done, job.declared_at) : done ? done : job.declared_at;
}

void time_out(Job& job, const TaskState& worker, const std::string& what) {
  job.end(Outcome::timed_out, exit_status::kTimedOut,
          job.finding("finish-limit", worker,
                      fmt::format("{} {} {} after the job had finished", job.name_of(worker), what,
                                  format_duration(job.plan.finish.limit)),
                      "raise `finish.limit` if that is real work, or have the command end it"));
}

void stop_released_workers(Job& job) {
  const Finish& finish = job.plan.finish;
  // A member's exit may be the very thing that the others were waiting for.
  Time last_member_exit{};
  for (const TaskState& worker : job.workers()) {
    if (worker.exit && worker.has_joined()) last_member_exit = std::max(last_member_exit, worker.exited_at);
  }
  const auto may_go = [&](const TaskState& worker) {
    std::optional<Time> released = released_at(job, worker);
    if (released && worker.has_joined()) released = std::max(*released, last_member_exit);
    return released && !worker.hangs_after_failure() && job.due(worker.idle.end(finish.linger, *released));
  };
  const auto is_server = [&](const TaskState& worker) {
    return job.declared_at && job.role_of(worker) == Role::ps;
  };
  // Ending one member of a rendezvous aborts those still at work, so they all go together.
  bool members_may_go = true;
  bool only_servers = true;
  for (const TaskState& worker : job.workers()) {
    if (!worker.running() || is_server(worker)) continue;
    only_servers = only_servers && may_go(worker);
    members_may_go = members_may_go && (!worker.has_joined() || may_go(worker));
  }
  std::vector<int> stopped;
  for (TaskState& worker : job.workers()) {
    const std::optional<Time> released = released_at(job, worker);
    if (!worker.running() || !released) continue;
    if (is_server(worker) ? only_servers : may_go(worker) && (members_may_go || !worker.has_joined())) {
      stop_task(job, worker);
      stopped.push_back(worker.id);
    } else if (!worker.idle.since && job.due(*released + finish.limit)) {
      return time_out(job, worker, "was still busy");
    }
  }
  if (!stopped.empty())
    job.say(Notice::Level::info, fmt::format("stopping {}, with nothing left to do", name_ranks(stopped)));
}

Strings process_names(const TaskState& worker, bool at_work_only) {
  Strings names;
  for (const ProcessView& process : worker.activity.processes) {
    if (!at_work_only || is_at_work(process))
      names.push_back(fmt::format("{} (pid {})", process.name, process.pid));
  }
  return names;
}

/// Whether what the workers have left behind may be ended.
bool leftovers_may_go(Job& job, Time all_exited_at) {
  bool may_go = true;
  for (const TaskState& worker : job.workers()) {
    if (!worker.alive() || worker.kill_at) continue;
    // One that has done real work may only be pausing.
    if (job.due(worker.leftovers_idle.end(worker.leftovers_have_worked ? job.plan.finish.linger : 0ms)))
      continue;
    may_go = false;
    const std::string names = join_some(process_names(worker, !worker.leftovers_idle.since));
    if (worker.activity.after_exit && job.due(all_exited_at + 2s) && job.first_time("awaiting leftovers")) {
      job.say(Notice::Level::info,
              fmt::format("{} has exited, but left {} at work; waiting", job.name_of(worker), names));
    }
    if (!worker.leftovers_idle.since && job.due(all_exited_at + job.plan.finish.limit)) {
      time_out(job, worker, fmt::format("still had {} at work", names));
      return false;
    }
  }
  return may_go;
}

void name_leftovers(Job& job) {
  Strings left;
  const TaskState* first = nullptr;
  for (const TaskState& worker : job.workers()) {
    if (!worker.alive() || worker.kill_at || worker.activity.processes.empty()) continue;
    left.push_back(fmt::format("{} of {}", join_some(process_names(worker, false)), job.name_of(worker)));
    if (first == nullptr) first = &worker;
  }
  if (first != nullptr)
    job.warn(
        job.finding("leftover", *first, "ending what the workers left behind, idle: " + join_some(left)));
}

}  // namespace

void watch_for_finish(Job& job) {
  if (!job.declared_at && accepts_declarations(job) &&
      std::ranges::any_of(job.workers(), &TaskState::running)) {
    if (const std::string reason = find_declaration(job); !reason.empty()) {
      job.declared_at = job.now;
      job.say(Notice::Level::info,
              fmt::format("{}; each other worker is stopped once it has been idle for {}", reason,
                          format_duration(job.plan.finish.linger)));
    }
  }
  stop_released_workers(job);
  if (job.verdict || std::ranges::any_of(job.workers(), &TaskState::running)) return;
  const Time all_exited_at = *(job.all_exited_at = job.all_exited_at.value_or(job.now));
  if (!leftovers_may_go(job, all_exited_at)) return;
  name_leftovers(job);
  stop_all(job, job.plan.timeouts.kill);
}

}  // namespace tpurun::supervision
