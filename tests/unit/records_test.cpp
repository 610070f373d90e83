#include "launcher/record/event_log.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "tests/unit/support.h"

namespace tpurun {

TEST_CASE("an event log that was cut in the middle of a line loses only that line") {
  const TemporaryFolder folder;
  folder.write(run_file::kEvents, R"({"time": 1, "eve)");
  const Plan plan;
  EventLog log(folder.path(), plan);
  log.record_launch(2s, {TaskId{3}, "3", "h", "rank-3.log"});
  log.flush();
  CHECK(read_launched_tasks(folder.path()).labels.contains(TaskId{3}));
}

}  // namespace tpurun
