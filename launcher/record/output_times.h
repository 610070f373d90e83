// When the workers' output came, to the second.
#pragma once

#include <ctime>
#include <map>

#include "base/file.h"
#include "launcher/protocol/reports.h"

namespace tpurun {

/// One record of the file: the task's output from that offset on came in that second. 0 is an unknown one.
struct TimeMark {
  TaskId task{};
  uint32_t second = 0;
  uint64_t offset = 0;
};
static_assert(sizeof(TimeMark) == 16);

class TimesWriter {
 public:
  explicit TimesWriter(const std::string& directory);

  void note(TaskId task, uint64_t offset, std::time_t second);

 private:
  Fd file_;
  uint64_t marks_;
  std::map<TaskId, std::time_t> latest_;
};

class TimesReader {
 public:
  explicit TimesReader(std::string directory) : directory_(std::move(directory)) {}

  void read_news();
  /// 0 if it is not known.
  std::time_t time_of(TaskId task, uint64_t offset);

 private:
  std::string directory_;
  uint64_t marks_read_ = 0;
  std::map<TaskId, std::vector<TimeMark>> marks_;
};

}  // namespace tpurun
