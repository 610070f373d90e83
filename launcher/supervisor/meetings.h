// The supervisor as the workers' meeting place: the store, the barriers and the groups. This code keeps
// Job::meetings and answers the workers' calls. It never ends the job.
#pragma once

#include "launcher/supervisor/clerk.h"

namespace tpurun::supervision {

// store.cpp
void on_called(Job& job, Clerk& clerk, const Called& called);
/// Fails the waits that can no longer be met.
void settle_store(Job& job, Clerk& clerk);

// groups.cpp
void on_group_message(Job& job, Clerk& clerk, Caller caller, const Strings& fields);
void settle_groups(Job& job, Clerk& clerk);
/// "all_reduce #3".
std::string call_name(const GroupWait& wait);
/// Warns of a member that has kept the others waiting for much of the group's life.
void name_straggler(const Job& job, Clerk& clerk, const WorkerGroup& group);

// mpi.cpp
void on_mpi_call(Job& job, Clerk& clerk, TaskState& task, const MpiCalled& call);

}  // namespace tpurun::supervision
