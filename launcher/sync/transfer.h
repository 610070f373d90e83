// How files cross a link, be they code, checkpoints or outputs: as one stream of batches, of which only a
// window is under way. A batch is a piece of a large file, or many small ones.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tpurun::sync {

struct Range {
  size_t file = 0;  ///< In the order in which they were added.
  int64_t offset = 0, size = 0;
};
using Batch = std::vector<Range>;

class Transfer {
 public:
  /// How much of a file can be read so far.
  using Available = std::function<int64_t(size_t file)>;

  explicit Transfer(size_t window) : window_(window) {}

  /// Its first `offset` bytes are there already.
  void add(int64_t size, int64_t offset = 0) { rest_.push_back({files_++, offset, size - offset}); }
  /// Nothing while the window is full, or there is no more to send.
  std::optional<Batch> next(const Available& available = {});
  /// Takes the oldest batch out of the window. It is empty if none is under way.
  Batch acknowledge();
  /// No more of that file is sent.
  void skip(size_t file);
  bool is_done() const { return rest_.empty() && under_way_.empty(); }

 private:
  size_t window_, files_ = 0;
  std::deque<Range> rest_;
  std::deque<Batch> under_way_;
};

/// What cannot be read goes as zeros, and the receiver then finds that the hash is wrong.
std::string read_batch(const Batch& batch, const std::function<std::string(size_t file)>& path_of);

}  // namespace tpurun::sync
