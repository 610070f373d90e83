// The supervisor's rules, one file each. Every one looks at the job as it stands and may run any number
// of times; none waits for anything without a deadline.
#pragma once

#include <functional>
#include "launcher/supervisor/job.h"

namespace tpurun::supervision {

// startup.cpp
void advance_startup(Job& job);

// addresses.cpp
/// Asks the hosts to try the chief's addresses, where that is needed.
void begin_probing(Job& job);
/// Whether each host's addresses are now in the layout.
bool finish_probing(Job& job);

// services.cpp
void launch_services(Job& job);
bool services_ready(Job& job);

// observing.cpp
void observe_report(Job& job, int host, const Report& report);

// unheard.cpp
void discount_unheard_time(Job& job);
/// When `host` is heard again.
void keep_evidence_fresh(Job& job, int host);

// failure.cpp
void watch_for_failure(Job& job);
/// Of the ranks that have left with 0, the cause that names them; nothing if there are none.
std::optional<Finding> name_leavers(const Job& job, Time before, const std::string& consequence);

// interruption.cpp
void on_signal(Job& job, int signal);
void watch_for_interruption(Job& job);

/// Returns whether Slurm has ended the job.
bool end_if_cancelled(Job& job);
/// Slurm signals a step's processes one by one, so a worker may end this long before its agent has heard.
inline constexpr Duration kSlurmsSignalLag = 100ms;

// finishing.cpp
void watch_for_finish(Job& job);

// outputs.cpp
/// What is wrong with the declared outputs; nothing if all were written.
std::optional<Finding> check_outputs(const Job& job, const std::vector<Answer>& answers);
/// Settles the verdict of a job that has finished and been stopped. Returns whether it has.
bool conclude_finished_job(Job& job);

// mesh.cpp
void watch_for_mesh_wait(Job& job);
bool waits_for_mesh(const TaskState& task);
inline constexpr const char* kMeshHint =
    "xm.save and xm.rendezvous must be called on every core, not only on the master: each call waits for all "
    "of them";

// shutdown.cpp
void watch_for_hung_shutdown(Job& job);

// rendezvous.cpp
void watch_rendezvous(Job& job);
void warn_if_never_met(Job& job);
inline constexpr const char* kRendezvousHint =
    "see what holds it up before the rendezvous, or raise `timeouts.rendezvous`";

// store.cpp
void on_called(Job& job, const Called& called);
void settle_store(Job& job);

// mpi.cpp
void on_mpi_call(Job& job, TaskState& task, const MpiCalled& call);
/// How a worker has failed its MPI job, where its own status does not tell.
std::optional<Suspect> find_mpi_failure(Job& job, const TaskState& task);
void warn_of_unserved_mpi(Job& job);

// children.cpp
void note_child_error(Job& job, TaskState& task, const PythonEnded& ended);
void note_failed_child(Job& job, TaskState& task, const ChildFailed& child);
/// The rank of the task's launcher that explains a failure at `time`.
std::optional<Suspect> find_failed_child(const TaskState& task, Time time);

// groups.cpp
void on_group_message(Job& job, Caller caller, const Strings& fields);
void settle_groups(Job& job);
/// "all_reduce #3".
std::string call_name(const GroupWait& wait);

// waiting.cpp
void watch_waits(Job& job);
/// Who waits for whom, with the rank that holds them up if there is one.
std::optional<Finding> describe_waits(const Job& job);
void name_straggler(Job& job, const WorkerGroup& group);

// stall.cpp
void watch_for_stall(Job& job);
/// Ends the job as stalled, once the stacks of these ranks are in.
void add_stacks_and_end(Job& job, Finding cause, const std::vector<int>& ranks);

// glancing.cpp
void answer_glances(Job& job);
/// In the order of their tasks.
std::vector<TaskAnswer> answers_of(const std::vector<Answer>& answers,
                                   const std::function<bool(TaskId)>& is_wanted);

// devices.cpp
void watch_devices(Job& job);
/// Once the job has finished: what is wrong under `require.device`, if anything.
std::optional<Finding> check_device_use(Job& job);
/// "tpu", "gpu" or "cpu"; empty when unknown.
std::string device_of(const Job& job, const TaskState& worker);
bool has_accelerator(const Job& job, const TaskState& worker);

// preemption.cpp
void publish_verdict(Job& job, const Verdict& verdict);
void on_cloud_answer(Job& job, const CloudAnswered& answer);
/// Whether the verdict is still held back.
bool awaits_cloud(Job& job);

// stopping.cpp
/// SIGTERM now, and SIGKILL after `patience`.
void stop_all(Job& job, Duration patience);
void stop_task(Job& job, TaskState& task);
void advance_stopping(Job& job);

}  // namespace tpurun::supervision
