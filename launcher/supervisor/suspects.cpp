#include "launcher/supervisor/suspects.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <span>

#include "launcher/diagnosis/evidence.h"
#include "launcher/diagnosis/known_messages.h"
#include "launcher/diagnosis/launchers.h"
#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {
namespace {

using Order = Suspect::Order;

/// A Python exits within a few seconds of its main program's end.
constexpr Duration kRecent = 10s;

bool is_crash_signal(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL || signal == SIGKILL;
}

Suspect suspect_exit(const Job& job, const TaskState& task, const Exited& exit) {
  const auto& python = task.python_failure;
  const bool by_python =
      python && python->what.crashed && (python->what.own || task.exited_at - python->at < kRecent);
  const std::string error = exit.status.signal != 0 ? ""
                            : by_python             ? python->what.error
                                                    : last_exception(exit.tail);
  std::string what = describe_exit(exit);
  if (const std::string child = child_named_in(exit.tail); !child.empty()) {
    what += ": " + child;
  } else if (!error.empty()) {
    what += ": " + headline_of(error);
  } else if (exit.status.as_exit_code() < 128 && contains(exit.tail, "Segmentation fault")) {
    what += ", after a segmentation fault (SIGSEGV)";
  }
  Suspect found =
      suspect(job, task, by_python ? python->at : task.exited_at, exit.status, what, error, exit.tail);
  if (exit.out_of_memory != OutOfMemory::no) {
    found.finding.kind = "oom";
    found.finding.hint = "lower the batch size, or the number of workers on a host";
  }
  if (task.uses_mpi && exit.status.as_exit_code() == 128 + SIGPIPE)
    found.finding.hint =
        "with MPICH a job can run only one MPI program, since MPI_Finalize shuts PMI_FD down";
  if (exit.status.code == 127)
    found.finding.hint = "give its full path, or set up the environment with `activate`";
  return found;
}

/// A script may pass over its launcher's failure and fail later, or answer it with a status of its own.
std::optional<Suspect> failure_under_launcher(const TaskState& task) {
  const auto& python = task.python_failure;
  const bool by_own_python = python && python->what.own;
  if ((!by_own_python && !task.exited_badly()) || task.python_success) return std::nullopt;
  const bool has_raised = python && python->what.crashed && python->what.code == 1;
  if (has_raised && !contains(python->what.error, "ChildFailedError") &&
      !contains(python->what.error, "CalledProcessError"))
    return std::nullopt;
  std::optional<Suspect> child = find_failed_child(task, by_own_python ? python->at : task.exited_at);
  if (!child || !task.exit || by_own_python) return child;
  // A launcher exits with 1, or with its rank's status as Python gives it, which for a signal is negative.
  if (const int code = task.exit->status.as_exit_code(); code != 1 && code != 256 - child->status.signal)
    child->status = task.exit->status;
  return child;
}

std::optional<Suspect> failure_of_worker(Job& job, const TaskState& task) {
  const auto& python = task.python_failure;
  if (std::optional<Suspect> child = failure_under_launcher(task)) return child;
  // An exception counts at once. What the interpreter dies of later, in its shutdown, is beside the point.
  if (python && python->what.own) return suspect_python(job, task, *python);
  if (std::optional<Suspect> mpi = find_mpi_failure(job, task)) return mpi;
  if (task.exit && task.exited_badly()) return suspect_exit(job, task, *task.exit);
  if (const auto& leftover = task.leftover_failure) {
    const std::string what = fmt::format("left `{}` running, which {}", leftover->name,
                                         describe_exit({.status = leftover->status}));
    return suspect(job, task, job.now, leftover->status, what, last_exception(leftover->tail),
                   leftover->tail);
  }
  if (task.exit && !task.exit->piped_crash.empty() && job.plan.finish.when == Finish::When::automatic) {
    const std::string& error = task.exit->piped_crash;
    Suspect found =
        suspect(job, task, task.exited_at, {.code = 1},
                "exited 0, but its last Python had failed: " + headline_of(error), error, task.exit->tail);
    found.finding.notes.emplace_back("a pipe hid that status; put `set -o pipefail` in the script");
    return found;
  }
  // A script's child may be retried, but not while it hangs. Ending its shutdown is tried first.
  if (python && task.hangs_after_failure() && task.running() && !job.unheard_since &&
      job.due(task.idle.end(job.plan.finish.linger + 3s, python->at))) {
    return suspect_python(job, task, *python);
  }
  return std::nullopt;
}

std::optional<Suspect> failure_of_service(Job& job, const TaskState& task) {
  if (!task.exit || task.exit->stopped || (job.phase > Phase::running && !job.failing_since))
    return std::nullopt;
  // A server may well end when its last client has left, so the workers get a moment to be seen exiting.
  const bool workers_done =
      job.phase == Phase::running && std::ranges::none_of(job.workers(), &TaskState::running);
  if (workers_done || (task.exited_ok() && (!task.empty || !job.due(task.exited_at + 1s))))
    return std::nullopt;
  Suspect found = suspect_exit(job, task, *task.exit);
  if (task.exited_ok()) {
    found.status = {.code = exit_status::kFailed};
    found.finding.message += " while it was still needed";
  }
  return found;
}

}  // namespace

Suspect suspect(const Job& job, const TaskState& task, Time at, Status status, const std::string& what,
                const std::string& error, std::string_view log) {
  const Strings evidence = lines_that_matter(log);
  const bool aborted = status.as_exit_code() == 128 + SIGABRT;
  const std::string said = !error.empty() ? error
                           : aborted      ? std::string(log)
                                          : join(last_lines(log, 3), "\n");
  const KnownMessage* known = recognise(said);
  const int signal = status.as_exit_code() > 128 ? status.as_exit_code() - 128 : 0;
  const bool crashed = is_crash_signal(signal) || contains(log, "Segmentation fault");
  const bool echoes =
      !crashed && (known != nullptr ? known->kind == KnownMessage::Class::echo : signal == SIGPIPE);
  Suspect found{echoes                          ? Order::echo
                : crashed || status.signal != 0 ? Order::signal
                                                : Order::error,
                at, task.id, status};
  const char* kind = task.service != nullptr ? "service"
                     : status.signal != 0    ? "signal"
                     : error.empty()         ? "exit"
                                             : "exception";
  found.finding = job.finding(kind, task, job.name_of(task) + " " + what);
  found.finding.evidence = evidence;
  // A crash often follows its reason by many lines, but then only a known cause is worth a hint.
  if (crashed) known = recognise(log);
  if (known != nullptr && (!crashed || known->kind == KnownMessage::Class::cause))
    found.finding.hint = known->hint;
  return found;
}

Suspect suspect_python(const Job& job, const TaskState& task, const Timed<PythonEnded>& ended,
                       const std::string& subject) {
  const PythonEnded& python = ended.what;
  const char* verb = !python.crashed ? "called" : python.code > 130 ? "crashed:" : "raised";
  const std::string what = fmt::format("{}{} {}", subject, verb, headline_of(python.error));
  return suspect(job, task, ended.at, {.code = python.code}, what, python.crashed ? python.error : "",
                 python.tail);
}

std::vector<Suspect> find_failures(Job& job) {
  std::vector<Suspect> suspects;
  for (TaskState& task : job.tasks) {
    std::optional<Suspect> found =
        task.service != nullptr ? failure_of_service(job, task) : failure_of_worker(job, task);
    if (found && (!task.reached(Milestone::Kind::said_done) || job.plan.finish.when == Finish::When::all)) {
      task.suspect = std::move(found);
    } else if (found && !task.suspect && job.first_time(fmt::format("failed after done {}", task.id))) {
      job.warn(
          job.finding("failed-after-done", task, found->finding.message + ", but had said that it was done"));
    }
    if (task.suspect) suspects.push_back(*task.suspect);
  }
  return suspects;
}

std::vector<Suspect> find_hidden_failures(const Job& job, const std::vector<Answer>* answers) {
  std::vector<Suspect> suspects;
  const Time since = job.failing_since.value_or(job.now);
  for (const TaskState& task : job.workers()) {
    if (std::optional<Suspect> child = find_failed_child(task, since)) {
      suspects.push_back(std::move(*child));
      continue;
    }
    const auto& python = task.python_failure;
    if (!python || task.python_success || task.exited_badly() || python->what.own) continue;
    if (task.hangs_after_failure() || since - python->at < kRecent)
      suspects.push_back(suspect_python(job, task, *python));
  }
  for (const Answer& answer : answers != nullptr ? std::span(*answers) : std::span<const Answer>()) {
    for (const TaskAnswer& entry : answer.tasks) {
      const TaskState& task = job.tasks[static_cast<size_t>(entry.task)];
      const std::string error = last_exception(entry.tail);
      if (entry.dumping_core) {
        const int signal = contains(entry.tail, "Abort") ? SIGABRT : SIGSEGV;
        suspects.push_back(suspect(job, task, since, {.signal = signal},
                                   "has crashed, and is writing a core dump", "", entry.tail));
      } else if (!error.empty() && !task.python_failure && !task.python_success && task.service == nullptr) {
        suspects.push_back(
            suspect(job, task, since, {.code = 1}, "raised " + headline_of(error), error, entry.tail));
      }
    }
  }
  std::erase_if(suspects, [](const Suspect& found) { return found.order == Order::echo; });
  return suspects;
}

const Suspect& strongest(const std::vector<Suspect>& suspects) {
  return *std::ranges::min_element(suspects, {}, [](const Suspect& s) { return std::pair(s.order, s.at); });
}

}  // namespace tpurun::supervision
