// The order in which the pieces of all logs came, and their streams.
//
// Pieces are numbered as they come. Those that the logs no longer hold are dropped now and then. A first
// record then says how many, so that all later pieces keep their numbers; the earlier ones move up.
#pragma once

#include <functional>
#include <vector>

#include "base/file.h"
#include "launcher/protocol/ids.h"

namespace tpurun {

/// One record of the index. A size of 0 says that the task has no more output.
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

}  // namespace tpurun
