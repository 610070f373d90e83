// Everything that has gone wrong, as candidates for the first cause.
#pragma once

#include "launcher/diagnosis/evidence.h"
#include "launcher/supervisor/policies/shared.h"

namespace tpurun::supervision {

struct Suspect {
  /// Hosts' clocks differ, and an echo can outrun its cause, so this decides before the time does.
  enum class Order : uint8_t { signal, error, echo };
  Order order = Order::error;
  Time at{};
  TaskId task{};
  Status status;
  Finding finding;
  bool is_excused = false;  ///< By a `done`.
  KnownMessage::Class says = KnownMessage::Class::cause;

  /// It says that another rank has not come, or has made another call.
  bool blames_others() const { return order == Order::echo && says > KnownMessage::Class::echo; }
};
using Suspects = std::vector<Suspect>;

/// How the task has failed, with the most telling first.
Suspects failures_of(const Job& job, Clerk& clerk, const TaskState& task);

/// What is no failure of the job by itself, but explains another worker's: a crash that a script, a pool or a
/// core dump is slow to pass on. `answers` may be null.
Suspects find_hidden_failures(const Job& job, const Answers* answers);

/// `deed` follows the task's name. `error` is the exception, if one is known. The log is only read where
/// there is none, since a healthy program's noise looks like an echo.
Suspect suspect(const Job& job, const TaskState& task, Time at, Status status, const std::string& deed,
                const std::string& error, std::string_view log);
/// `subject` goes between the task's name and what it did, where that was not the task itself.
Suspect suspect_python(const Job& job, const TaskState& task, const Timed<PythonEnded>& ended,
                       const std::string& subject = {});

/// The likeliest first cause; there must be one.
const Suspect& strongest(const Suspects& suspects);
Fault fault_of(const Suspect& suspect);

// children.cpp
/// The rank of the task's launcher that explains a failure at `time`.
std::optional<Suspect> find_failed_child(const Job& job, const TaskState& task, Time time);

// mpi.cpp
/// How a worker has failed its MPI job, where its own status does not tell.
std::optional<Suspect> find_mpi_failure(const Job& job, Clerk& clerk, const TaskState& task);
/// A worker that has exited 0 without having joined it.
std::optional<Suspect> find_absence_from_mpi(const Job& job, const TaskState& task);

// pools.cpp
Suspect suspect_pool(const Job& job, const TaskState& task, const Timed<PoolFailed>& failure);
/// A task of a pool that has raised, once nothing else can explain why the job stands still.
std::optional<Suspect> find_pool_failure(const Job& job, Clerk& clerk, const TaskState& task);

// termination.cpp
/// A worker that has only left because something outside the job sent it SIGTERM.
std::optional<Suspect> find_termination(const Job& job, const TaskState& task);

}  // namespace tpurun::supervision
