#include "launcher/record/output_store.h"

#include <fcntl.h>
#include <sys/sendfile.h>

namespace tpurun {
namespace {

constexpr std::string_view kNoteStart = "\n[tpurun: ";
/// A cut goes to the end of a line, if there is one within this many bytes.
constexpr uint64_t kLongestLine = 4096;

bool copy_range(int from, uint64_t start, uint64_t end, int to) {
  for (auto offset = static_cast<off_t>(start); std::cmp_less(offset, end);) {
    if (sendfile(to, from, &offset, end - static_cast<uint64_t>(offset)) <= 0) return false;
  }
  return true;
}

}  // namespace

std::string left_out_note(uint64_t bytes) {
  return std::string(kNoteStart) + std::to_string(bytes) + " bytes are left out here (`logs.limit`)]\n";
}

LogFile::LogFile(std::string path, int flags)
    : path_(std::move(path)), file_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  const std::optional<int64_t> head = file_ ? parse_integer(file_text(path_ + ".cut")) : std::nullopt;
  const std::string note = head ? read_at(file_.get(), static_cast<uint64_t>(*head), 64) : "";
  if (!head || !note.starts_with(kNoteStart)) return;
  head_ = static_cast<uint64_t>(*head);
  missing_ = std::strtoull(note.c_str() + kNoteStart.size(), nullptr, 10);
}

uint64_t LogFile::stored_bytes() const { return size_of_file(file_.get()); }

bool LogFile::is_outdated() const { return !is_still_at(file_.get(), path_); }

bool LogFile::write(uint64_t offset, std::string_view bytes) const {
  if (write_at(file_.get(), place_of(offset), bytes)) return true;
  truncate(offset);
  return false;
}

void LogFile::truncate(uint64_t length) const {
  const int reason = errno;
  [[maybe_unused]] const int result = ftruncate(file_.get(), static_cast<off_t>(place_of(length)));
  errno = reason;
}

std::string LogFile::read(uint64_t& offset, size_t most) const {
  if (offset >= head_ && offset < head_ + missing_)
    return left_out_note(head_ + missing_ - std::exchange(offset, head_ + missing_));
  std::string bytes = read_at(file_.get(), place_of(offset),
                              offset < head_ ? std::min<uint64_t>(most, head_ - offset) : most);
  offset += bytes.size();
  return bytes;
}

bool LogFile::cut(uint64_t limit) {
  const uint64_t quarter = limit / 4;
  const uint64_t reach = std::min(kLongestLine, quarter / 2);
  const uint64_t size = stored_bytes();
  uint64_t head = head_;
  if (missing_ == 0) {
    head =
        quarter - reach + std::min<uint64_t>(read_at(file_.get(), quarter - reach, reach).rfind('\n'), reach);
    if (!replace_file(path_ + ".cut", std::to_string(head))) return false;
  }
  // If there is no line end, npos + 1 is 0.
  const uint64_t tail = size - quarter + (read_at(file_.get(), size - quarter, reach).find('\n') + 1);
  if (tail <= head + note_bytes()) return false;
  const uint64_t missing = missing_ + (tail - head - note_bytes());

  const std::string draft = path_ + ".tmp";
  Fd shorter(open(draft.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!copy_range(file_.get(), 0, head, shorter.get()) || !write_all(shorter.get(), left_out_note(missing)) ||
      !copy_range(file_.get(), tail, size, shorter.get()) || rename(draft.c_str(), path_.c_str()) != 0) {
    unlink(draft.c_str());
    return false;
  }
  file_ = std::move(shorter);
  head_ = head;
  missing_ = missing;
  return true;
}

}  // namespace tpurun
