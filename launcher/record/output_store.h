// Workers' output on disk: a log for each task, and an index of the order and the stream
// in which the pieces came. The console and `tpurun logs` both read from here.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "launcher/protocol/reports.h"
#include "launcher/record/log_file.h"
#include "launcher/record/output_index.h"

namespace tpurun {

struct TaskLabel {
  TaskId task{};
  std::string tag;  ///< A worker's rank.
  std::string host;
  std::string log;  ///< The file's name in the run directory.
};

/// Opens logs as they are needed, within a bound that leaves room under a low `ulimit -n`.
class LogFiles {
 public:
  LogFiles(std::string directory, int flags) : directory_(std::move(directory)), flags_(flags) {}
  /// Null on failure. It is valid until the next call.
  LogFile* get(const std::string& name);
  void close(const std::string& name) { open_.erase(name); }

 private:
  std::string directory_;
  int flags_;
  std::map<std::string, LogFile> open_;
};

class OutputWriter {
 public:
  /// It goes on after whatever the directory holds.
  OutputWriter(const std::string& directory, int64_t log_limit);

  void add_task(const TaskLabel& label);
  /// False, with the reason in errno, if the bytes could not be stored; the files then hold none of them.
  bool append(TaskId task, Stream stream, std::string_view bytes);
  /// Cuts the task's log if it is over the limit. That waits, within a bound, for a console that has only
  /// shown so many pieces and would miss some.
  void keep_within_limit(TaskId task, const std::function<uint64_t()>& count_shown);
  /// Cuts every log that is over the limit.
  void keep_within_limit();
  uint64_t pieces() const { return pieces_; }
  /// Nothing for a task that has not been added.
  std::optional<uint64_t> size_of(TaskId task) const;

 private:
  struct Log {
    std::string name;
    uint64_t size = 0;
    uint64_t first_piece = UINT64_MAX;  ///< The number of its first since it was last cut.
    uint64_t no_cut_before = 0;         ///< A cut that has failed is not tried again at once.
  };
  LogFiles files_;
  uint64_t limit_;
  OutputIndex index_;
  int index_error_;
  std::map<TaskId, Log> logs_;
  uint64_t pieces_ = 0, index_cut_at_ = 0;
};

class OutputReader {
 public:
  explicit OutputReader(const std::string& directory);

  uint64_t count_pieces();
  /// Those of the `most` pieces from number `first` on that are still there.
  std::vector<Piece> pieces(uint64_t first, size_t most);
  /// As LogFile::read.
  std::string read(const std::string& log, uint64_t& offset, size_t most);

 private:
  std::string directory_;
  LogFiles files_;
  OutputIndex index_;
};

}  // namespace tpurun
