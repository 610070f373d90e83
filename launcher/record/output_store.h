// Workers' output on disk: a log for each task, and an index of the order and the stream
// in which the pieces came. The console and `tpurun logs` both read from here.
#pragma once

#include <map>

#include "base/file.h"
#include "launcher/protocol/reports.h"
#include "launcher/record/output_times.h"

namespace tpurun {

// One task's log, whose middle is cut out when it grows too large.
//
// Offsets count all that the task has printed. A log that has been cut has a note in place of its middle,
// which says how much is missing, and the file NAME.cut beside it says where that note is. Cutting replaces
// the file, so a reader who has the old one open can still read that to its end.

std::string left_out_note(uint64_t bytes);

class LogFile {
 public:
  /// If it cannot be opened, the reason is in errno.
  LogFile(std::string path, int flags);

  explicit operator bool() const { return static_cast<bool>(file_); }
  /// With what has been cut out.
  uint64_t length() const { return stored_bytes() + missing_ - note_bytes(); }
  /// What a log of that length takes on the disk.
  uint64_t size_for(uint64_t length) const { return length - missing_ + note_bytes(); }
  /// Whether any of these bytes is still there.
  bool holds(uint64_t offset, uint64_t size) const {
    return offset < head_ || offset + size > head_ + missing_;
  }
  /// Whether a cut has replaced the file that this one has open.
  bool is_outdated() const;

  /// False, with the reason in errno, if the bytes could not be written; the file then holds none of them.
  bool write(uint64_t offset, std::string_view bytes) const;
  void truncate(uint64_t length) const;
  /// Gives up to `most` bytes, or the note if those are missing, and moves `offset` past them.
  std::string read(uint64_t& offset, size_t most) const;
  /// Keeps a quarter of `limit` at each end. Returns whether it could.
  bool cut(uint64_t limit);

 private:
  uint64_t stored_bytes() const;
  uint64_t note_bytes() const { return missing_ > 0 ? left_out_note(missing_).size() : 0; }
  uint64_t place_of(uint64_t offset) const { return offset < head_ ? offset : size_for(offset); }

  std::string path_;
  Fd file_;
  uint64_t head_ = 0, missing_ = 0;
};

// The order in which the pieces of all logs came, and their streams.
//
// Pieces are numbered as they come. Those that the logs no longer hold are dropped now and then. A first
// record then says how many, so that all later pieces keep their numbers; the earlier ones move up.

/// One record of the index, in the machine's byte order. A size of 0 says that the task has no more output.
/// A first record for task -2^31 gives, as its offset, how many records were dropped.
struct Piece {
  TaskId task{};
  uint32_t size : 31 = 0;
  uint32_t is_stderr : 1 = 0;
  uint64_t offset = 0;
};
static_assert(sizeof(Piece) == 16);

class OutputIndex {
 public:
  /// If it cannot be opened, the reason is in errno.
  OutputIndex(const std::string& directory, int flags);

  explicit operator bool() const { return static_cast<bool>(file_); }
  /// With those that have been dropped.
  uint64_t count() const { return dropped_ + (size_of_file(file_.get()) / sizeof(Piece)); }
  uint64_t dropped() const { return dropped_; }
  bool is_outdated() const { return !is_still_at(file_.get(), path_); }

  /// The pieces with numbers from `first` up to `end`.
  std::vector<Piece> read(uint64_t first, uint64_t end) const;
  bool write(uint64_t number, const Piece& piece) const;
  /// It replaces the file, disk permitting.
  void keep_only(const std::function<bool(const Piece&)>& is_kept);

 private:
  std::string path_;
  Fd file_;
  uint64_t dropped_ = 0;
};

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
  bool append(TaskId task, Stream stream, std::string_view bytes, std::time_t second = std::time(nullptr));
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
  TimesWriter times_;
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
