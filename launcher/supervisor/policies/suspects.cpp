#include "launcher/supervisor/policies/suspects.h"

#include <fmt/core.h>

#include <csignal>

#include "launcher/diagnosis/fitness.h"

namespace tpurun::supervision {
namespace {

using Order = Suspect::Order;

/// A Python exits within a few seconds of its main program's end.
constexpr Duration kRecent = 10s;
/// Before a Python that has failed and hangs is blamed, the shutdown policy gets this long to end its wait.
constexpr Duration kForShutdown = 3s;

bool is_crash_signal(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL || signal == SIGKILL;
}

Suspect suspect_exit(const Job& job, const TaskState& task, const Exited& exit) {
  const auto& python = task.python_failure;
  const bool by_python =
      python && python->what.crashed && (python->what.own || task.exited_at - python->at < kRecent);
  std::string error;
  if (exit.status.signal == 0) error = by_python ? python->what.error : last_exception(exit.tail);
  std::string deed = describe_exit(exit);
  if (const std::string child = child_named_in(exit.tail); !child.empty()) {
    deed += ": " + child;
  } else if (!error.empty()) {
    deed += ": " + headline_of(error);
  } else if (exit.status.as_exit_code() < 128 && contains(exit.tail, "Segmentation fault")) {
    deed += ", after a segmentation fault (SIGSEGV)";
  }
  Suspect found =
      suspect(job, task, by_python ? python->at : task.exited_at, exit.status, deed, error, exit.tail);
  if (exit.is_out_of_memory) {
    found.finding.kind = Problem::oom;
    found.finding.hint = "lower the batch size, or the number of workers on a host";
  }
  if (task.uses_mpi && exit.status.as_exit_code() == 128 + SIGPIPE)
    found.finding.hint =
        "with MPICH a job can run only one MPI program, since MPI_Finalize shuts PMI_FD down";
  if (exit.status.code == 127)
    found.finding.hint = "give its full path, or set up the environment with `activate`";
  if (!exit.shared_memory.empty())
    found.finding.hint = fmt::format(
        "SIGBUS usually means that /dev/shm was full; {} is used there now. Enlarge it, or use fewer data "
        "loader workers",
        exit.shared_memory);
  if (const auto& prepared = job.host(task.host).prepared;
      prepared && !prepared->crlf_script.empty() && !by_python)
    found.finding.hint =
        describe_line_ends(prepared->crlf_script) + "; " + mend_line_ends(prepared->crlf_script);
  return found;
}

/// A script may pass over its launcher's failure and fail later, or answer it with a status of its own.
std::optional<Suspect> failure_under_launcher(const Job& job, const TaskState& task) {
  const auto& python = task.python_failure;
  const bool by_own_python = python && python->what.own;
  if ((!by_own_python && !task.exited_badly()) || task.python_success) return std::nullopt;
  const bool has_raised = python && python->what.crashed && python->what.code == 1;
  if (has_raised && !python->what.relays) return std::nullopt;
  std::optional<Suspect> child = find_failed_child(job, task, by_own_python ? python->at : task.exited_at);
  if (!child) return child;
  child->is_excused = by_own_python ? is_excused(job, task, *python) : is_exit_excused(job, task);
  if (!task.exit || by_own_python) return child;
  // A launcher exits with 1, or with its rank's status as Python gives it, which for a signal is negative.
  if (const int code = task.exit->status.as_exit_code(); code != 1 && code != 256 - child->status.signal)
    child->status = task.exit->status;
  return child;
}

Suspect suspect_leftover(const Job& job, const TaskState& task, const Timed<LeftoverFailed>& failure) {
  const LeftoverFailed& leftover = failure.what;
  const std::string deed =
      fmt::format("left `{}` running, which {}", leftover.name, describe_exit({.status = leftover.status}));
  return suspect(job, task, failure.at, leftover.status, deed, last_exception(leftover.tail), leftover.tail);
}

Suspect suspect_pipe(const Job& job, const TaskState& task, const Exited& exit) {
  Suspect found = suspect(job, task, task.exited_at, {.code = exit_status::kFailed},
                          "exited 0, but its last Python had failed: " + headline_of(exit.piped_crash),
                          exit.piped_crash, exit.tail);
  found.finding.notes.emplace_back("a pipe hid that status; put `set -o pipefail` in the script");
  return found;
}

Suspects failures_of_worker(const Job& job, Clerk& clerk, const TaskState& task) {
  Suspects all;
  const auto add = [&](std::optional<Suspect> found, bool excused = false) {
    if (!found) return;
    found->is_excused = found->is_excused || excused;
    all.push_back(std::move(*found));
  };
  const auto& python = task.python_failure;
  const bool python_is_excused = python && is_excused(job, task, *python);
  if (const auto& printed = task.failing_line) {
    Finding finding = job.finding(Problem::failing_line, task,
                                  fmt::format("{} printed `{}`, which `fail.line` matches", job.name_of(task),
                                              headline_of(trim(printed->what))));
    finding.deed = "printed a line that `fail.line` matches";
    add(Suspect{Order::error, printed->at, task.id, {.code = exit_status::kFailed}, std::move(finding)});
  }
  add(failure_under_launcher(job, task));
  // An exception counts at once. What the interpreter dies of later, in its shutdown, is beside the point.
  // But a lone worker keeps nobody waiting, and so gets time for its exit handlers.
  const bool may_leave_first = python && job.layout.world_size == 1 && task.running() && !job.stop_signal &&
                               !clerk.due(python->at + job.plan.finish.linger);
  if (python && python->what.own && !may_leave_first)
    add(suspect_python(job, task, *python), python_is_excused);
  add(find_mpi_failure(job, clerk, task));
  if (task.exit && task.exited_badly()) add(suspect_exit(job, task, *task.exit), is_exit_excused(job, task));
  if (const auto& leftover = task.leftover_failure)
    add(suspect_leftover(job, task, *leftover), is_excused(job, leftover->what.done));
  if (task.exit && !task.exit->piped_crash.empty() && job.plan.finish.when == Finish::When::automatic)
    add(suspect_pipe(job, task, *task.exit), python_is_excused);
  // A script's child may be retried, but not while it hangs. A script that expects the failure waits for its
  // end.
  if (python && task.hangs_after_failure() && !python->what.is_handled && !task.kill_at &&
      !job.unheard_since && clerk.due(task.idle.end(job.plan.finish.linger + kForShutdown, python->at)))
    add(suspect_python(job, task, *python), python_is_excused);
  add(find_pool_failure(job, clerk, task));
  add(find_termination(job, task));
  add(find_absence_from_mpi(job, task));
  return all;
}

Suspects failures_of_service(const Job& job, Clerk& clerk, const TaskState& task) {
  if (!task.exit || task.exit->stopped || (job.phase > Phase::running && !job.failing_since)) return {};
  // A server may well end when its last client has left, so the workers get a moment to be seen exiting.
  if (job.phase == Phase::running && !job.any_worker_runs()) return {};
  if (task.exited_ok() && (!task.empty || !clerk.due(task.exited_at + 1s))) return {};
  Suspect found = suspect_exit(job, task, *task.exit);
  if (task.exited_ok()) {
    found.status = {.code = exit_status::kFailed};
    found.finding.message += " while it was still needed";
  }
  return {std::move(found)};
}

std::optional<Suspect> find_hidden_failure(const Job& job, const TaskState& task, Time since) {
  if (std::optional<Suspect> child = find_failed_child(job, task, since)) return child;
  if (!task.pool_failures.empty()) return suspect_pool(job, task, task.pool_failures.front());
  const auto& python = task.python_failure;
  if (!python || task.python_success || task.exited_badly() || python->what.own) return std::nullopt;
  if (!task.hangs_after_failure() && since - python->at >= kRecent) return std::nullopt;
  return suspect_python(job, task, *python);
}

/// For a process that the hook does not know.
std::optional<Suspect> find_failure_in_log(const Job& job, const TaskAnswer& answer, Time since) {
  const TaskState& task = job.task(answer.task);
  if (answer.dumping_core) {
    const int signal = contains(answer.tail, "Abort") ? SIGABRT : SIGSEGV;
    return suspect(job, task, since, {.signal = signal}, "has crashed, and is writing a core dump", "",
                   answer.tail);
  }
  const std::string error = last_exception(answer.tail);
  if (error.empty() || task.python_failure || task.python_success || task.service != nullptr)
    return std::nullopt;
  return suspect(job, task, since, {.code = exit_status::kFailed}, "raised " + headline_of(error), error,
                 answer.tail);
}

Problem kind_of(const TaskState& task, Status status, const std::string& error) {
  if (task.service != nullptr) return Problem::service;
  if (status.signal != 0) return Problem::signal;
  return error.empty() ? Problem::exit : Problem::exception;
}

}  // namespace

Suspect suspect(const Job& job, const TaskState& task, Time at, Status status, const std::string& deed,
                const std::string& error, std::string_view log) {
  const int signal = std::max(status.as_exit_code() - 128, 0);
  std::string said = error;
  if (said.empty()) said = signal == SIGABRT ? std::string(log) : join(last_lines(log, 3), "\n");
  const bool crashed = is_crash_signal(signal) || contains(log, "Segmentation fault");
  // A crash often follows its reason by many lines.
  const KnownMessage* known = recognise(crashed ? log : said);
  const bool reads_like_echo =
      known != nullptr ? known->kind >= KnownMessage::Class::echo : signal == SIGPIPE;

  Suspect found{Order::error, at, task.id, status,
                job.finding(kind_of(task, status, error), task, job.name_of(task) + " " + deed)};
  if (crashed || status.signal != 0) found.order = Order::signal;
  if (reads_like_echo && !crashed) found.order = Order::echo;
  found.finding.deed = deed;
  if (known != nullptr) found.says = known->kind;
  if (found.says == KnownMessage::Class::hardware) found.finding.kind = Problem::hardware;
  found.finding.evidence = lines_that_matter(log);
  // A person has quit the debugger.
  if (known != nullptr && contains(known->hint, "--stdin") && job.plan.stdin_rank == number(task.id))
    return found;
  if (known != nullptr && !(crashed && reads_like_echo))
    found.finding.hint = replace_all(std::string(known->hint), "{rank}", std::to_string(number(task.id)));
  return found;
}

Suspect suspect_python(const Job& job, const TaskState& task, const Timed<PythonEnded>& ended,
                       const std::string& subject) {
  const PythonEnded& python = ended.what;
  const char* verb = "called";
  if (python.crashed) verb = python.code > 130 ? "crashed:" : "raised";
  std::string deed = fmt::format("{}{} {}", subject, verb, headline_of(python.error));
  if (const std::string said = python.crashed ? "" : error_before_exit(python.tail);
      !said.empty() && !contains(python.error, said))
    deed += " after: " + headline_of(said);
  return suspect(job, task, ended.at, {.code = python.code}, deed, python.crashed ? python.error : "",
                 python.tail);
}

Suspects failures_of(const Job& job, Clerk& clerk, const TaskState& task) {
  return task.service != nullptr ? failures_of_service(job, clerk, task)
                                 : failures_of_worker(job, clerk, task);
}

Suspects find_hidden_failures(const Job& job, const Answers* answers) {
  Suspects suspects;
  const auto add = [&](std::optional<Suspect> found) {
    if (found && found->order != Order::echo) suspects.push_back(std::move(*found));
  };
  const Time since = job.failing_since.value_or(job.now);
  for (const TaskState& task : job.workers()) add(find_hidden_failure(job, task, since));
  if (answers == nullptr) return suspects;
  for (const Answer& answer : *answers) {
    for (const TaskAnswer& entry : answer.tasks) add(find_failure_in_log(job, entry, since));
  }
  return suspects;
}

const Suspect& strongest(const Suspects& suspects) {
  // Of the echoes, a timeout or a mismatch comes before the connections that its rank then closes.
  return *std::ranges::min_element(
      suspects, {}, [](const Suspect& s) { return std::tuple(s.order, !s.blames_others(), s.at); });
}

Fault fault_of(const Suspect& suspect) {
  if (suspect.finding.kind == Problem::terminated) return {Outcome::preempted, suspect.finding};
  return {Outcome::failed, suspect.finding, suspect.status, suspect.task};
}

}  // namespace tpurun::supervision
