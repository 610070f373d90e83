#include "launcher/sync/blocks.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"

namespace tpurun::sync {
namespace {

constexpr int64_t kBlockBytes = int64_t{256} << 10;
constexpr size_t kFilesInBlock = 512;

}  // namespace

Block read_block(const Listing& listing, const std::vector<uint32_t>& files, Place start,
                 const FindContent& find) {
  Block block{.end = start};
  std::string& bytes = block.bytes;
  Place& place = block.end;
  while (std::ssize(bytes) < kBlockBytes && place.file < std::min(files.size(), start.file + kFilesInBlock)) {
    const int64_t size = listing[files[place.file]].size;
    const Content content = find(files[place.file]);
    const int64_t filled = std::ssize(bytes);
    const int64_t length = std::clamp<int64_t>(content.bytes - place.offset, 0, kBlockBytes - filled);
    bytes.resize(static_cast<size_t>(filled + length));
    const Fd source(length > 0 ? open(content.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1);
    [[maybe_unused]] const ssize_t count =
        pread(source.get(), bytes.data() + filled, static_cast<size_t>(length), place.offset);

    place.offset += length;
    if (place.offset < size) break;
    place = {place.file + 1};
  }

  return block;
}

}  // namespace tpurun::sync
