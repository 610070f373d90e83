#include "launcher/agent/peek.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/owner_lock.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/listing.h"

namespace tpurun::agent {

Peeked peek(const Peek& order) {
  Peeked answer;
  // First, so that whatever a run that has gone had written is read below.
  if (!order.spool.empty()) answer.is_live = signal_owner(order.spool + run_file::kOwner, order.signal);
  for (const FileRange& range : order.ranges) {
    FileChunk& chunk = answer.chunks.emplace_back();
    const Fd file(open(range.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status{};
    const bool opened = file && fstat(file.get(), &status) == 0;
    chunk.bytes.resize(
        static_cast<size_t>(std::clamp<int64_t>(status.st_size - range.offset, 0, range.most)));
    const ssize_t count =
        opened ? pread(file.get(), chunk.bytes.data(), chunk.bytes.size(), range.offset) : -1;
    if (count < 0) chunk.error = error_text(errno);
    chunk.bytes.resize(static_cast<size_t>(std::max<ssize_t>(count, 0)));
    chunk.size = status.st_size;
    chunk.modified = sync::modified_at(status);
  }
  std::error_code ignored;
  if (order.remove_spool && !answer.is_live) std::filesystem::remove_all(order.spool, ignored);
  return answer;
}

}  // namespace tpurun::agent
