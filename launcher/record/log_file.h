// One task's log, whose middle is cut out when it grows too large.
//
// Offsets count all that the task has printed. A log that has been cut has a note in place of its middle,
// which says how much is missing, and the file NAME.cut beside it says where that note is. Cutting replaces
// the file, so a reader who has the old one open can still read that to its end.
#pragma once

#include "base/file.h"

namespace tpurun {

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

}  // namespace tpurun
