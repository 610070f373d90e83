#include "launcher/sync/listing.h"

#include <fcntl.h>
#include <fmt/core.h>

namespace tpurun::sync {

std::string Content::name() const { return fmt::format("{:016x}-{}", hash, size); }

Fd create_file(const std::string& path) {
  Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file) throw_errno("cannot write " + path);
  return file;
}

Content copy_file(int from, int64_t size, const std::string& to, const Progress& progress) {
  Fd copy = to.empty() ? Fd() : create_file(to);
  Hasher hasher;
  std::string buffer(std::clamp<size_t>(static_cast<size_t>(size), 1, size_t{256} << 10), '\0');
  int64_t done = 0;
  for (ssize_t count = 1; done < size && count > 0; done += count) {
    count = pread(from, buffer.data(), std::min(buffer.size(), static_cast<size_t>(size - done)), done);
    if (count < 0) throw_errno("cannot read a file that is being copied");
    const std::string_view bytes(buffer.data(), static_cast<size_t>(count));
    hasher.add(bytes);
    if (copy && !write_all(copy.get(), bytes)) throw_errno("cannot write " + to);
    if (copy && done % kFlushedAtOnce >= kFlushedAtOnce - count) begin_flush(copy.get());
    progress();
  }
  if (copy && close(copy.release()) != 0) throw_errno("cannot write " + to);
  return {hasher.finish(), done};
}

bool ContentStore::has(const Content& content) const {
  // After a power cut a file may be there, and be empty.
  struct stat status{};
  return stat(path_of(content).c_str(), &status) == 0 && status.st_size == content.size;
}

void ContentStore::add(const std::string& draft, const Content& content) const {
  if (rename(draft.c_str(), path_of(content).c_str()) != 0) throw_errno("cannot write in " + folder);
}

}  // namespace tpurun::sync
