// What both ends of a sync share: the list of a tree, and hashing and compressing.
#pragma once

#include <memory>

#include "base/file.h"

namespace tpurun::sync {

// Files stored by their content, each once. Snapshots, checkpoints and the copies of outputs are lists of
// these.

struct Content {
  uint64_t hash = 0;
  int64_t size = 0;
  auto operator<=>(const Content&) const = default;

  /// Of its file in a store.
  std::string name() const;
};

/// A long file goes to the disk as it is written, so that little is left to wait for at its end.
inline constexpr int64_t kFlushedAtOnce = int64_t{16} << 20;

/// Is called as a long copy gets on. It may throw to end it.
using Progress = std::function<void()>;

/// Copies the first `size` bytes, and gives the content that was read. Nothing is written if `to` is empty.
/// Throws std::system_error.
Content copy_file(int from, int64_t size, const std::string& to, const Progress& progress);
/// Throws std::system_error.
Fd create_file(const std::string& path);

struct ContentStore {
  std::string folder;

  std::string path_of(const Content& content) const { return folder + "/" + content.name(); }
  bool has(const Content& content) const;
  /// Makes a draft on the same disk that content. Throws std::system_error.
  void add(const std::string& draft, const Content& content) const;
};

/// In a work folder, it holds what the syncs have to remember. It is never copied.
inline constexpr const char* kOwnFolder = ".tpurun";
inline std::string lock_of(const std::string& work_folder) {
  return work_folder + "/" + kOwnFolder + "/lock";
}

/// Hosts and snapshots keep these on disk, so a change needs new names for their files.
struct Entry {
  std::string path;
  uint32_t mode = 0;  ///< With the kind of file.
  int64_t size = 0, modified = 0;
  uint64_t hash = 0;
  std::string target;  ///< Of a symbolic link.

  bool operator==(const Entry&) const = default;
};
/// As an entry has it.
inline uint32_t mode_of(const struct stat& status) { return status.st_mode & (S_IFMT | 0777U); }
/// Every folder comes before what is in it.
using Listing = std::vector<Entry>;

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
/// Of the names, modes and contents, whatever the dates are.
uint64_t hash_of(const Listing& listing);
inline Content content_of(const Entry& entry) { return {entry.hash, entry.size}; }

std::string compress(std::string_view bytes);
/// Throws ProtocolError.
std::string decompress(std::string_view bytes);

}  // namespace tpurun::sync
