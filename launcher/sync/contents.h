// Files stored by their content, each once. Snapshots, checkpoints and the copies of outputs are lists of
// these.
#pragma once

#include <functional>

#include "base/file.h"

namespace tpurun::sync {

struct Content {
  uint64_t hash = 0;
  int64_t size = 0;
  auto operator<=>(const Content&) const = default;

  /// Of its file in a store.
  std::string name() const;
};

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

}  // namespace tpurun::sync
