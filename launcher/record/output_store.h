// Workers' output on disk: a log for each task with every byte, and an index of the order and the stream
// in which the pieces came. The console and `tpurun logs` both read from here.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/file.h"
#include "launcher/protocol/reports.h"

namespace tpurun {

struct TaskLabel {
  TaskId task{};
  std::string tag;  ///< A worker's rank.
  std::string host;
  std::string log;  ///< The file's name in the run directory.
};

/// One record of the index. A size of 0 says that the task has no more output.
struct Piece {
  TaskId task{};
  uint32_t size : 31 = 0;
  uint32_t is_stderr : 1 = 0;
  uint64_t offset = 0;
};
static_assert(sizeof(Piece) == 16);

/// Opens logs as they are needed, within a bound that leaves room under a low `ulimit -n`.
class LogFiles {
 public:
  LogFiles(std::string directory, int flags) : directory_(std::move(directory)), flags_(flags) {}
  /// -1 on failure.
  int get(const std::string& name);

 private:
  std::string directory_;
  int flags_;
  std::map<std::string, Fd> open_;
};

class OutputWriter {
 public:
  /// It goes on after whatever the directory holds.
  explicit OutputWriter(const std::string& directory);

  void add_task(const TaskLabel& label);
  /// False, with the reason in errno, if the bytes could not be stored; the files then hold none of them.
  bool append(TaskId task, Stream stream, std::string_view bytes);
  uint64_t pieces() const { return pieces_; }
  /// Nothing for a task that has not been added.
  std::optional<uint64_t> size_of(TaskId task) const;

 private:
  struct Log {
    std::string name;
    uint64_t size = 0;
  };
  LogFiles files_;
  Fd index_;
  int index_error_;
  std::map<TaskId, Log> logs_;
  uint64_t pieces_ = 0;
};

class OutputReader {
 public:
  explicit OutputReader(const std::string& directory);

  uint64_t count_pieces();
  /// Up to `most` pieces, beginning with number `first`.
  std::vector<Piece> pieces(uint64_t first, size_t most);
  /// Valid until the next call; shorter than `size` if the log has been cut.
  std::string_view read(const std::string& log, uint64_t offset, size_t size);

 private:
  LogFiles files_;
  std::string buffer_;
};

}  // namespace tpurun
