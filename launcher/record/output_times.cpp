#include "launcher/record/output_times.h"

#include <fcntl.h>

#include <cstring>

#include "launcher/record/run_directory.h"

namespace tpurun {

TimesWriter::TimesWriter(const std::string& directory)
    : file_(open((directory + run_file::kOutputTimes).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)),
      marks_(size_of_file(file_.get()) / sizeof(TimeMark)) {}

void TimesWriter::note(TaskId task, uint64_t offset, std::time_t second) {
  const auto [latest, is_first] = latest_.try_emplace(task, second);
  if (std::exchange(latest->second, second) == second && !is_first) return;
  const TimeMark mark{task, static_cast<uint32_t>(second), offset};
  if (write_at(file_.get(), marks_ * sizeof mark, {reinterpret_cast<const char*>(&mark), sizeof mark}))
    ++marks_;
}

void TimesReader::read_news() {
  const Fd file = open_to_read(directory_ + run_file::kOutputTimes);
  for (std::string bytes;
       (bytes = read_at(file.get(), marks_read_ * sizeof(TimeMark), 1 << 20)).size() >= sizeof(TimeMark);) {
    for (size_t at = 0; at + sizeof(TimeMark) <= bytes.size(); at += sizeof(TimeMark), ++marks_read_) {
      TimeMark mark;
      std::memcpy(static_cast<void*>(&mark), &bytes[at], sizeof mark);
      marks_[mark.task].push_back(mark);
    }
  }
}

std::time_t TimesReader::time_of(TaskId task, uint64_t offset) {
  const std::vector<TimeMark>& marks = marks_[task];
  const auto later = std::partition_point(marks.begin(), marks.end(),
                                          [&](const TimeMark& mark) { return mark.offset <= offset; });
  return later == marks.begin() ? 0 : std::prev(later)->second;
}

}  // namespace tpurun
