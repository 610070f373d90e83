#include "launcher/record/output_store.h"

#include <fcntl.h>
#include <unistd.h>

#include "launcher/protocol/channel.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

bool write_at(int fd, uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno != EINTR) return false;
    offset += static_cast<uint64_t>(std::max<ssize_t>(count, 0));
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  }
  return true;
}

uint64_t file_size(int fd) { return static_cast<uint64_t>(std::max<off_t>(lseek(fd, 0, SEEK_END), 0)); }

size_t read_at(int fd, uint64_t offset, void* buffer, size_t size) {
  return static_cast<size_t>(std::max<ssize_t>(pread(fd, buffer, size, static_cast<off_t>(offset)), 0));
}

}  // namespace

int LogFiles::get(const std::string& name) {
  constexpr size_t kMostOpen = 64;
  if (const auto found = open_.find(name); found != open_.end()) return found->second.get();
  if (open_.size() == kMostOpen) open_.clear();
  Fd file(open((directory_ + "/" + name).c_str(), flags_ | O_CLOEXEC, 0666));
  return file ? open_.emplace(name, std::move(file)).first->second.get() : -1;
}

OutputWriter::OutputWriter(const std::string& directory)
    : files_(directory, O_WRONLY | O_CREAT),
      index_(open((directory + run_file::kOutputIndex).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)),
      index_error_(errno),
      pieces_(file_size(index_.get()) / sizeof(Piece)) {}

void OutputWriter::add_task(const TaskLabel& label) {
  logs_[label.task] = {label.log, file_size(files_.get(label.log))};
}

std::optional<uint64_t> OutputWriter::size_of(TaskId task) const {
  const auto found = logs_.find(task);
  return found != logs_.end() ? std::optional(found->second.size) : std::nullopt;
}

bool OutputWriter::append(TaskId task, Stream stream, std::string_view bytes) {
  errno = index_error_;
  Log& log = logs_.at(task);
  const int file = index_ ? files_.get(log.name) : -1;
  if (file < 0) return false;
  const Piece piece{task, static_cast<uint32_t>(bytes.size()) & 0x7fffffffU, stream == Stream::err, log.size};
  if (!write_at(file, log.size, bytes) || !write_at(index_.get(), pieces_ * sizeof piece,
                                                    {reinterpret_cast<const char*>(&piece), sizeof piece})) {
    const int reason = errno;
    [[maybe_unused]] const int cut = ftruncate(file, static_cast<off_t>(log.size));
    errno = reason;
    return false;
  }
  log.size += bytes.size();
  ++pieces_;
  return true;
}

OutputReader::OutputReader(const std::string& directory) : files_(directory, O_RDONLY) {}

uint64_t OutputReader::count_pieces() {
  return file_size(files_.get(run_file::kOutputIndex)) / sizeof(Piece);
}

std::vector<Piece> OutputReader::pieces(uint64_t first, size_t most) {
  std::vector<Piece> found(most);
  found.resize(
      read_at(files_.get(run_file::kOutputIndex), first * sizeof(Piece), found.data(), most * sizeof(Piece)) /
      sizeof(Piece));
  return found;
}

std::string_view OutputReader::read(const std::string& log, uint64_t offset, size_t size) {
  size = std::min(size, Channel::kLargestMessage);
  if (buffer_.size() < size) buffer_.resize(size);
  return {buffer_.data(), read_at(files_.get(log), offset, buffer_.data(), size)};
}

}  // namespace tpurun
