#include "launcher/sync/transfer.h"

#include <fcntl.h>

#include "base/file.h"

namespace tpurun::sync {
namespace {

/// Small enough to stay in the processors' caches.
constexpr int64_t kBatchBytes = int64_t{256} << 10;
constexpr size_t kFilesInBatch = 256;

}  // namespace

std::optional<Batch> Transfer::next(const Available& available) {
  if (under_way_.size() >= window_) return std::nullopt;
  Batch batch;
  for (int64_t room = kBatchBytes; room > 0 && batch.size() < kFilesInBatch && !rest_.empty();
       rest_.pop_front()) {
    Range& rest = rest_.front();
    const int64_t size = std::clamp<int64_t>(available ? available(rest.file) - rest.offset : room, 0,
                                             std::min(room, rest.size));
    if (size > 0 || rest.size == 0) batch.push_back({rest.file, rest.offset, size});
    room -= size;
    rest = {rest.file, rest.offset + size, rest.size - size};
    if (rest.size > 0) break;
  }
  if (batch.empty()) return std::nullopt;
  return under_way_.emplace_back(std::move(batch));
}

Batch Transfer::acknowledge() {
  if (under_way_.empty()) return {};
  Batch batch = std::move(under_way_.front());
  under_way_.pop_front();
  return batch;
}

void Transfer::skip(size_t file) {
  if (!rest_.empty() && rest_.front().file == file) rest_.pop_front();
}

std::string read_batch(const Batch& batch, const std::function<std::string(size_t)>& path_of) {
  std::string bytes;
  for (const auto& [file, offset, size] : batch) {
    bytes.resize(bytes.size() + static_cast<size_t>(size));
    const Fd source(size > 0 ? open(path_of(file).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1);
    [[maybe_unused]] const ssize_t count =
        pread(source.get(), bytes.data() + (std::ssize(bytes) - size), static_cast<size_t>(size), offset);
  }
  return bytes;
}

}  // namespace tpurun::sync
