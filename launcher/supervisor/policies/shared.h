// Readings of the facts that several policies share.
#pragma once

#include "launcher/supervisor/policies/policy.h"

namespace tpurun::supervision {

// done.cpp
/// Whether a `done` excuses this failure of one of the task's Pythons.
bool is_excused(const Job& job, const TaskState& task, const Timed<PythonEnded>& failure);
/// Whether a `done` excuses the status with which the task's command has exited.
bool is_exit_excused(const Job& job, const TaskState& task);
/// For a process that speaks only for itself.
bool is_excused(const Job& job, Done done);
/// Since when all that matters in the worker has said `done`; never if it has not, or that does not count.
Time done_since(const Job& job, const TaskState& worker);
/// What the way in which the worker's command has ended shows.
Evidence evidence_of_exit(const Job& job, const TaskState& worker);

// leavers.cpp
/// When the worker's main program ended with 0, if it has.
std::optional<Time> left_at(const TaskState& worker);
/// The cause that names the ranks that have left with 0; nothing if there are none.
std::optional<Finding> name_leavers(const Job& job, const std::string& consequence);

// interruption.cpp
/// Nothing unless the scheduler has ended the job.
std::optional<Fault> find_cancellation(const Job& job);
/// A scheduler signals a step's processes one by one, so a worker may end this long before its agent has
/// heard.
inline constexpr Duration kSchedulerSignalLag = 100ms;

// finishing.cpp
/// The job has outlasted `finish.limit`. `what` follows the worker's name, and `since` the length.
Findings exceeds_limit(const Job& job, const TaskState& worker, const std::string& what, const char* since,
                       const char* hint);

// mesh.cpp
bool waits_for_mesh(const TaskState& task);
inline constexpr const char* kMeshHint =
    "xm.save and xm.rendezvous must be called on every core, not only on the master: each call waits for all "
    "of them";

// outputs.cpp
/// What is wrong with the declared outputs; nothing if all were written.
std::optional<Finding> check_outputs(const Job& job, const Answers& answers);

// pools.cpp
/// If the fault is a stall, and a program still waits for a pool whose task has raised, that is the cause.
void explain_by_pool(const Job& job, Fault& fault);

// rendezvous.cpp
void warn_if_never_met(const Job& job, Clerk& clerk);
inline constexpr const char* kRendezvousHint =
    "see what holds it up before the rendezvous, or raise `timeouts.rendezvous`";

// mpi.cpp
void warn_of_unserved_mpi(const Job& job, Clerk& clerk);

// hangs.cpp
std::optional<Finding> describe_straggler(const Job& job);
inline constexpr const char* kStragglerHint =
    "look for a slower or busier host, more data on that rank, or work that only it does";

// devices.cpp
/// Once the job has finished: what is wrong under `require.device`, if anything.
std::optional<Finding> check_device_use(const Job& job, Clerk& clerk);
/// "tpu", "gpu" or "cpu"; empty when unknown.
std::string device_of(const Job& job, const TaskState& worker);

// stall.cpp
/// The workers' stacks as lines of evidence, with those of `first` in front.
Strings evidence_of(const Job& job, const Answers& stacks, std::optional<Rank> first);
/// A stall whose cause shows where these ranks are stuck.
Findings found_stall(const Finding& cause, const Ranks& ranks);
/// When a job in which nothing moves ends at the latest, whatever the policies make of it.
Time last_deadline(const Job& job);

}  // namespace tpurun::supervision
