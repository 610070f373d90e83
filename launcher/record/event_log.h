// events.jsonl: what happened and what was decided, one JSON object a line. Output is in the rank logs.
#pragma once

#include "launcher/record/report.h"

namespace tpurun {

/// What a person is to see of these lines. An attempt that was followed by another gives a Decided.
Actions read_events(std::string_view lines);

class EventLog {
 public:
  /// It goes on after whatever the file holds.
  EventLog(const std::string& directory, const Plan& plan);

  void begin(const RunFacts& run);
  /// Appends lines of the replica's log, and gives what a person is to see of them.
  Actions adopt(std::string_view lines);

  /// The times that follow count from this moment of the run.
  void set_origin(Time origin) { origin_ = origin; }
  void record(Time time, const Event& event);
  void record(Time time, const Action& action);
  /// The attempt with this verdict is followed by another.
  void record_restart(Time time, const Verdict& verdict);
  void record_launch(Time time, const TaskLabel& label);
  /// Writes what has been recorded. On a full disk those lines are dropped, and no half line is left.
  void flush();

 private:
  const Plan& plan_;
  Fd file_;
  Time origin_{};
  off_t size_ = 0;
  std::string unwritten_;
};

}  // namespace tpurun
