// What both ends of a sync share: the list of a tree, and hashing and compressing.
#pragma once

#include <sys/stat.h>

#include <memory>

#include "launcher/sync/contents.h"

namespace tpurun::sync {

/// In a work folder, it holds what the syncs have to remember. It is never copied.
inline constexpr const char* kOwnFolder = ".tpurun";

/// Hosts and snapshots keep these on disk, so a change needs new names for their files.
struct Entry {
  std::string path;
  uint32_t mode = 0;  ///< With the kind of file.
  int64_t size = 0, modified = 0;
  uint64_t hash = 0;
  std::string target;  ///< Of a symbolic link.

  bool operator==(const Entry&) const = default;
};
/// Every folder comes before what is in it.
using Listing = std::vector<Entry>;

/// In nanoseconds.
inline int64_t modified_at(const struct stat& status) {
  return (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec;
}

class Hasher {
 public:
  Hasher();
  void add(std::string_view bytes);
  /// Of what has been added since the last call.
  uint64_t finish();

 private:
  std::shared_ptr<void> state_;
};
/// Nothing if it cannot be read, with the reason in errno.
std::optional<uint64_t> hash_file(const std::string& path);
uint64_t hash_of(std::string_view bytes);
inline Content content_of(const Entry& entry) { return {entry.hash, entry.size}; }

std::string compress(std::string_view bytes);
/// Throws ProtocolError.
std::string decompress(std::string_view bytes);

}  // namespace tpurun::sync
