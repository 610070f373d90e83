#include "launcher/record/output_store.h"

#include <fcntl.h>

#include "launcher/protocol/channel.h"

namespace tpurun {
namespace {

/// A log may pass its limit by this much for a moment, while the console is catching up.
constexpr uint64_t kRoomForConsole = uint64_t{64} << 20;
constexpr uint64_t kFewPieces = 256;

}  // namespace

LogFile* LogFiles::get(const std::string& name) {
  constexpr size_t kMostOpen = 64;
  if (const auto found = open_.find(name); found != open_.end()) return &found->second;
  if (open_.size() == kMostOpen) open_.clear();
  LogFile file(directory_ + "/" + name, flags_);
  return file ? &open_.emplace(name, std::move(file)).first->second : nullptr;
}

OutputWriter::OutputWriter(const std::string& directory, int64_t log_limit)
    : files_(directory, O_RDWR | O_CREAT),
      limit_(static_cast<uint64_t>(log_limit)),
      index_(directory, O_RDWR | O_CREAT),
      index_error_(errno),
      times_(directory),
      pieces_(index_.count()) {}

void OutputWriter::add_task(const TaskLabel& label) {
  const LogFile* file = files_.get(label.log);
  logs_[label.task] = {label.log, file != nullptr ? file->length() : 0};
}

std::optional<uint64_t> OutputWriter::size_of(TaskId task) const {
  const auto found = logs_.find(task);
  return found != logs_.end() ? std::optional(found->second.size) : std::nullopt;
}

bool OutputWriter::append(TaskId task, Stream stream, std::string_view bytes, std::time_t second) {
  errno = index_error_;
  Log& log = logs_.at(task);
  const LogFile* file = index_ ? files_.get(log.name) : nullptr;
  if (file == nullptr || !file->write(log.size, bytes)) return false;
  if (!bytes.empty()) times_.note(task, log.size, second);
  if (!index_.write(pieces_, {task, static_cast<uint32_t>(bytes.size()) & 0x7fffffffU, stream == Stream::err,
                              log.size})) {
    file->truncate(log.size);
    return false;
  }
  log.size += bytes.size();
  log.first_piece = std::min(log.first_piece, pieces_++);
  return true;
}

void OutputWriter::keep_within_limit(TaskId task, const std::function<uint64_t()>& count_shown) {
  Log& log = logs_.at(task);
  LogFile* file = log.size > std::max(limit_, log.no_cut_before) ? files_.get(log.name) : nullptr;
  const uint64_t size = file != nullptr ? file->size_for(log.size) : 0;
  if (size <= limit_) return;
  // Once the console has read from this file it has it open, and a cut takes nothing from it.
  const uint64_t shown = size < limit_ + kRoomForConsole ? count_shown() : UINT64_MAX;
  if (shown < UINT64_MAX && shown <= std::max(log.first_piece, index_cut_at_)) return;
  log.first_piece = UINT64_MAX;
  if (!file->cut(limit_)) log.no_cut_before = log.size + limit_;

  // Only when the index has doubled, so that rewriting it costs little for each piece.
  if (pieces_ - index_cut_at_ < std::max(kFewPieces, (pieces_ - index_.dropped()) / 2)) return;
  index_cut_at_ = pieces_;
  index_.keep_only([this](const Piece& piece) {
    const auto own = logs_.find(piece.task);
    const LogFile* holder =
        own != logs_.end() && own->second.size > limit_ ? files_.get(own->second.name) : nullptr;
    return holder == nullptr || piece.size == 0 || holder->holds(piece.offset, piece.size);
  });
}

void OutputWriter::keep_within_limit() {
  for (const auto& entry : logs_) keep_within_limit(entry.first, [] { return UINT64_MAX; });
}

OutputReader::OutputReader(const std::string& directory)
    : directory_(directory), files_(directory, O_RDONLY), index_(directory, O_RDONLY) {}

uint64_t OutputReader::count_pieces() { return OutputIndex(directory_, O_RDONLY).count(); }

std::vector<Piece> OutputReader::pieces(uint64_t first, size_t most) {
  std::vector<Piece> found = index_.read(first, first + most);
  const uint64_t next = std::max(first, index_.dropped()) + found.size();
  if (next >= first + most || !index_.is_outdated()) return found;
  // It may have grown between the read and its replacement.
  found = index_.read(first, first + most);
  const uint64_t rest = std::max(first, index_.count());
  index_ = OutputIndex(directory_, O_RDONLY);
  for (const Piece& piece : index_.read(rest, first + most)) found.push_back(piece);
  return found;
}

std::string OutputReader::read(const std::string& log, uint64_t& offset, size_t most) {
  most = std::min(most, Channel::kLargestMessage);
  const LogFile* file = files_.get(log);
  if (file == nullptr) return {};
  if (std::string bytes = file->read(offset, most); !bytes.empty() || !file->is_outdated()) return bytes;
  files_.close(log);
  file = files_.get(log);
  return file != nullptr ? file->read(offset, most) : "";
}

}  // namespace tpurun
