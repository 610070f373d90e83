// Everything that has gone wrong, as candidates for the first cause.
#pragma once

#include "launcher/supervisor/job.h"

namespace tpurun::supervision {

/// What is a failure of the job by itself.
std::vector<Suspect> find_failures(Job& job);

/// What is not, but explains another worker's failure: a crash that a script or a core dump is slow to pass
/// on. `answers` may be null.
std::vector<Suspect> find_hidden_failures(const Job& job, const std::vector<Answer>* answers);

/// `error` is the exception, if one is known. The log is only read where there is none, since a healthy
/// program's noise looks like an echo.
Suspect suspect(const Job& job, const TaskState& task, Time at, Status status, const std::string& what,
                const std::string& error, std::string_view log);
/// `subject` goes between the task's name and what it did, where that was not the task itself.
Suspect suspect_python(const Job& job, const TaskState& task, const Timed<PythonEnded>& ended,
                       const std::string& subject = {});

/// The likeliest first cause; there must be one.
const Suspect& strongest(const std::vector<Suspect>& suspects);

}  // namespace tpurun::supervision
