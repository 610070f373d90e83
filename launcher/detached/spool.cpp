#include "launcher/detached/spool.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cstring>

namespace tpurun::detached {
namespace {

constexpr off_t kSegmentBytes = off_t{128} << 20;

struct Header {
  TaskId task{};
  uint32_t size : 31 = 0;
  uint32_t is_stderr : 1 = 0;
  uint64_t offset = 0;  ///< In the task's log.
};

std::string record_of(const Output& output) {
  const Header header{output.task, static_cast<uint32_t>(output.bytes.size()) & 0x7fffffffU,
                      output.stream == Stream::err, output.offset};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + output.bytes;
}

}  // namespace

std::string encode_record(const run::PaxosRecord& record) {
  return fmt::format("{} {} {} {}\n{}", record.version.epoch, record.version.number, record.is_chosen ? 1 : 0,
                     record.epoch, record.value);
}

run::PaxosRecord decode_record(std::string_view file) {
  const size_t end = file.find('\n');
  std::vector<std::string_view> head = words(file.substr(0, end));
  if (end == std::string_view::npos) return {};
  head.resize(4);
  const auto number = [&](size_t i) { return number_in<uint64_t>(head[i]); };
  return {{number(0), number(1)}, number(2) != 0, number(3), std::string(file.substr(end + 1))};
}

void SpoolWriter::append(const Output& output) {
  if (size_ >= kSegmentBytes) {
    unlink((folder_ + segment_name(number_ - 1)).c_str());
    replace_file(folder_ + kNewestSegment, std::to_string(++number_));
    segment_.reset();
    size_ = 0;
  }
  if (!segment_)
    segment_.reset(
        open((folder_ + segment_name(number_)).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  const std::time_t now = std::time(nullptr);
  const std::string clock = now != second_ || size_ == 0
                                ? record_of({.task = kClockTask, .offset = static_cast<uint64_t>(now)})
                                : "";
  const std::string record = clock + record_of(output);
  if (write_all(segment_.get(), record)) {
    second_ = now;
    size_ += std::ssize(record);
  } else {
    [[maybe_unused]] const int cut = ftruncate(segment_.get(), size_);
  }
}

std::optional<Output> take_spooled(std::string_view& bytes) {
  Header header;
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
  if (bytes.size() < sizeof header + header.size) return std::nullopt;
  Output output{header.task, header.is_stderr != 0 ? Stream::err : Stream::out,
                std::string(bytes.substr(sizeof header, header.size)), header.offset};
  bytes.remove_prefix(sizeof header + header.size);
  return output;
}

}  // namespace tpurun::detached
