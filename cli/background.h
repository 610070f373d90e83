// `--detach` for a job whose hosts cannot go on without tpurun: tpurun itself goes into the background.
#pragma once

#include "launcher/record/run_directory.h"

namespace tpurun {

/// It only returns in a new process, which has the run. This one passes on what that says, until the workers
/// have started or the run waits for a scheduler. It then prints the run's id and exits; or with the run's
/// status, if that has ended before. No other thread may be running.
void go_into_background(const RunDirectory& directory);

}  // namespace tpurun
